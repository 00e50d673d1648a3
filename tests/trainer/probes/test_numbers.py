"""Each number against a calculation that shares no code with the probes."""

import weakref

import numpy as np
import pytest
import torch
from gymnasium import spaces
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import BaseCallback, EvalCallback
from stable_baselines3.common.logger import configure
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.vec_env import DummyVecEnv, VecMonitor, VecNormalize
from torch import nn
from torch.nn.utils import clip_grad_norm_

from rlvitals import Run, VitalsCallback
from rlvitals.integrations.sb3.description import describe
from rlvitals.probes import gradients
from rlvitals.probes.arrays import leaves
from rlvitals.probes.hub import Hub
from rlvitals.probes.inputs import InputProbe
from rlvitals.probes.outputs import GaussianProbe, LogitProbe
from rlvitals.protocol import signals
from rlvitals.recording.buffer import Buffer
from support.models import (
    BOX,
    BRANCHES,
    DEVICE,
    DISCRETE,
    MIXED,
    SWITCHES,
    VECTOR,
    Noise,
    noise_envs,
    tiny,
)
from support.spooled import NO_SERVER, Spooled


def close(actual, expected):
    assert len(expected)
    np.testing.assert_allclose(actual, np.array(expected, float), rtol=2e-4, atol=2e-6)


def host(tensor):
    return tensor.detach().cpu().double().numpy()


class Witness(BaseCallback):
    """Keeps what `look` makes of each step."""

    def __init__(self, look):
        super().__init__()
        self.look, self.seen = look, []

    def _on_step(self):
        with torch.no_grad():
            self.seen.append(self.look(self.model, self.locals))
        return True


def learn(model, look=lambda *_: None, steps=64, **options):
    witness = Witness(look)
    model.learn(steps, callback=[witness, VitalsCallback(url=NO_SERVER, **options)])
    return Spooled(), witness.seen


def latent(model, step):
    return model.policy.mlp_extractor.forward_actor(step["obs_tensor"])


@pytest.mark.parametrize(
    ("algorithm", "space", "sizes"),
    [
        ("PPO", DISCRETE, [5]),
        ("A2C", BRANCHES, [3, 2, 4]),
        ("MaskablePPO", DISCRETE, [5]),
        ("MaskablePPO", BRANCHES, [3, 2, 4]),
        ("MaskablePPO", SWITCHES, [2, 2, 2]),
    ],
)
def test_logits_masks_and_entropy(algorithm, space, sizes):
    def look(model, step):
        logits = host(model.policy.action_net(latent(model, step)))
        masks = step.get("action_masks", np.ones_like(logits, bool))
        choices = [
            row[legal]
            for env_logits, env_mask in zip(logits, masks, strict=True)
            for row, legal in zip(
                np.split(env_logits, np.cumsum(sizes)[:-1]),
                np.split(env_mask, np.cumsum(sizes)[:-1]),
                strict=True,
            )
        ]
        chances = [np.exp(row) / np.exp(row).sum() for row in choices]
        most = sum(np.log(len(row)) for row in choices)
        return {
            "logit_min": logits[masks].min(),
            "logit_max": logits[masks].max(),
            "logit_gap": max(np.ptp(row) for row in choices),
            "entropy_share": -sum(p @ np.log(p) for p in chances) / most if most else None,
            "value_min": host(step["values"]).min(),
            "value_max": host(step["values"]).max(),
        } | (
            {"mask_sparsity": 1 - masks.mean(), "legal_actions_min": min(map(len, choices))}
            if "action_masks" in step
            else {}
        )

    recorded, seen = learn(tiny(algorithm, noise_envs(space), {"ortho_init": False}), look)
    for name in seen[0]:
        close(recorded[name], [step[name] for step in seen if step[name] is not None])


def test_each_switch_is_a_choice_of_two():
    def look(model, step):
        logits = model.policy.action_net(latent(model, step))
        entropy = torch.distributions.Bernoulli(logits=logits).entropy()
        return host(logits.abs().max()), host(entropy.mean()) / np.log(2)

    recorded, seen = learn(tiny("PPO", noise_envs(SWITCHES), {"ortho_init": False}), look)
    close(np.c_[recorded["logit_gap"], recorded["entropy_share"]], seen)


@pytest.mark.parametrize("use_sde", [False, True])
def test_sigma_and_raw_actions(use_sde):
    def look(model, step):
        stds = host(model.policy.log_std.exp())
        if use_sde:
            stds = np.sqrt(host(latent(model, step)) ** 2 @ stds**2 + 1e-6)
        return stds.min(), stds.max(), np.abs(step["actions"]).max() / 2

    model = tiny("PPO", noise_envs(BOX), {"log_std_init": 1}, use_sde=use_sde, learning_rate=0.05)
    recorded, seen = learn(model, look)
    close(np.c_[recorded["std_min"], recorded["std_max"], recorded["action_scale"]], seen)
    assert recorded["action_scale"].max() > 1  # from before clipping


def test_observations_and_rewards_as_the_network_sees_them():
    def look(_, step):
        observation, rewards = step["new_obs"], step["rewards"]
        everything = np.concatenate([part.ravel() for part in observation.values()])
        size = max(np.abs(observation["pos"]).max(), observation["camera"].max() / 255)
        return everything.min(), everything.max(), size, rewards.min(), rewards.max()

    recorded, seen = learn(tiny("PPO", noise_envs(DISCRETE, MIXED)), look)
    names = ("obs_min", "obs_max", "obs_abs_max", "reward_min", "reward_max")
    close(np.transpose([recorded[name] for name in names]), seen)
    assert recorded.steps["vitals/obs_max"] == list(range(2, 66, 2))


def norm(tensors):
    return np.sqrt(sum((host(tensor) ** 2).sum() for tensor in tensors))


@pytest.fixture(params=["in place", "deferred"])
def either_path(request, monkeypatch):
    """The second is how tensors on a GPU are measured."""
    if request.param == "deferred":
        monkeypatch.setattr(gradients, "as_arrays", lambda _: None)


@pytest.mark.parametrize("someone_elses_clip", [False, True])
def test_gradient_norm_is_from_before_clipping(monkeypatch, either_path, someone_elses_clip):
    norms, weights, clip, backward = [], [], torch.nn.utils.clip_grad_norm_, torch.Tensor.backward

    def spying_backward(loss):
        backward(loss)
        norms.append(norm(parameter.grad for parameter in parameters))

    monkeypatch.setattr(torch.Tensor, "backward", spying_backward)
    # A drain in the middle of an update would give its rate twice.
    monkeypatch.setattr("rlvitals.probes.hub.DRAIN_SECONDS", 3600)
    if someone_elses_clip:
        monkeypatch.setattr(torch.nn.utils, "clip_grad_norm_", lambda *a: clip(*a, norm_type=1))
    model = tiny("PPO", noise_envs(), max_grad_norm=0.01, learning_rate=lambda left: left + 0.1)
    parameters = list(model.policy.parameters())
    model.policy.optimizer.register_step_post_hook(lambda *_: weights.append(norm(parameters)))
    recorded, _ = learn(model)
    assert min(norms) > 0.01
    close(recorded["grad_norm"], norms)
    close(recorded["weight_norm"], weights)
    close(recorded["learning_rate"], [0.6, 0.1])
    assert recorded.steps["vitals/grad_norm"] == [32] * 4 + [64] * 4


def test_each_optimiser_has_its_own_norm(either_path):
    model, norms = tiny("SAC", noise_envs(BOX)), {}
    optimizers = {"actor": model.actor.optimizer, "critic": model.critic.optimizer}
    for name, optimizer in {**optimizers, "ent_coef": model.ent_coef_optimizer}.items():
        optimizer.register_step_pre_hook(
            lambda o, *_, name=name: norms.setdefault(name, []).append(
                norm(p.grad for p in o.param_groups[0]["params"])
            )
        )
    recorded, _ = learn(model)
    for name in ("actor", "critic", "ent_coef"):
        close(recorded[f"grad_norm/{name}"], norms[name])
    close(recorded["grad_norm"], norms["critic"])
    assert recorded.values["train/ent_coef"][0] == 1
    assert len(recorded.values["train/ent_coef"]) == len(norms["ent_coef"])


@pytest.mark.parametrize("algorithm", ["PPO", "RecurrentPPO"])
def test_the_largest_log_ratio_leaves_padding_out(algorithm, monkeypatch):
    ratios, exp = [], torch.exp

    def spying_exp(tensor):
        ratios.append(host(tensor))
        return exp(tensor)

    model, masks = tiny(algorithm, noise_envs(), learning_rate=0.05), []
    get_samples = type(model.rollout_buffer)._get_samples

    def spying_samples(*arguments):
        samples = get_samples(*arguments)
        masks.append(host(getattr(samples, "mask", torch.ones(16))) > 0)
        return samples

    monkeypatch.setattr(type(model.rollout_buffer), "_get_samples", spying_samples)
    monkeypatch.setattr(torch, "exp", spying_exp)  # called twice for each minibatch
    recorded, _ = learn(model)
    expected = [np.abs(ratio[mask]).max() for ratio, mask in zip(ratios[::2], masks, strict=True)]
    close(recorded["log_ratio_max"], expected)


@pytest.mark.parametrize("algorithm", ["DQN", "QRDQN", "SAC", "TD3", "TQC"])
def test_q_values_and_sigma_on_replay_batches(algorithm, monkeypatch):
    model = tiny(algorithm, noise_envs(DISCRETE if "DQN" in algorithm else BOX))
    sample, values, stds = type(model.replay_buffer).sample, [], []

    def spying_sample(*arguments, **options):
        batch = sample(*arguments, **options)
        policy = model.policy
        with torch.no_grad():
            if algorithm == "DQN":
                q = policy.q_net.q_net(batch.observations)
            elif algorithm == "QRDQN":
                q = policy.quantile_net.quantile_net(batch.observations).view(32, -1, 5).mean(1)
            else:
                pairs = torch.cat([batch.observations, batch.actions], 1)
                q = torch.stack([net(pairs).mean(1) for net in policy.critic.q_networks])
            values.append((host(q.min()), host(q.max())))
            if algorithm in ("SAC", "TQC"):
                sigma = policy.actor.log_std(policy.actor.latent_pi(batch.observations)).exp()
                stds.append((host(sigma.min()), host(sigma.max())))
        return batch

    monkeypatch.setattr(type(model.replay_buffer), "sample", spying_sample)
    recorded, _ = learn(model)
    close(np.c_[recorded["value_min"], recorded["value_max"]], values)
    if stds:
        close(np.c_[recorded["std_min"], recorded["std_max"]], stds)


@pytest.mark.parametrize(("activation", "bias"), [(nn.ReLU, -100), (nn.Tanh, 100)])
def test_dead_and_saturated_units(activation, bias, monkeypatch):
    monkeypatch.setattr("rlvitals.probes.hub.DRAIN_SECONDS", 3600)
    model = tiny("PPO", noise_envs(), {"activation_fn": activation}, learning_rate=0)
    model.policy.mlp_extractor.policy_net[0].bias.data[:4] = bias
    recorded, seen = learn(model, lambda model, step: host(latent(model, step).abs().max()))
    close(recorded["hidden_inactive"], [4 / 16])
    close(recorded["hidden_abs_max"], [max(seen)])


@pytest.mark.parametrize(
    ("space", "ignored"),
    [
        (spaces.Discrete(3), (False, False)),
        (spaces.Discrete(3, start=-1), (True, False)),
        (spaces.MultiDiscrete([2, 2], start=[0, 1]), (True, False)),
        (spaces.MultiBinary(2), (False, False)),
        (spaces.Box(-1, 1, (1,), np.int64), (False, True)),
        (spaces.Box(-1, 1, (1,)), (False, False)),
    ],
)
def test_what_the_trainer_ignores_of_an_action_space(space, ignored):
    model = tiny("PPO", noise_envs())
    model.action_space = space
    facts = describe(model, None).facts
    assert (facts.ignores_action_start, facts.ignores_integer_actions) == ignored


@pytest.mark.parametrize("monitored", [True, False])
def test_episodes_with_and_without_a_monitor(monitored):
    env = noise_envs() if monitored else DummyVecEnv([Noise, Noise])
    env = VecNormalize(env)
    recorded, rewards = learn(tiny("PPO", env), lambda *_: env.get_original_reward())
    close(recorded["episode_return"], np.reshape(rewards[:28], (4, 7, 2)).sum(1).ravel())
    assert recorded["episode_length"].tolist() == [7] * 8
    assert recorded["episode_env"].tolist() == [0, 1] * 4
    assert len(recorded.heard("missing_monitor")) == (not monitored)
    assert recorded["episode_window"].tolist() == ([4, 8] if monitored else [])


@pytest.mark.parametrize("scales_rewards", [True, False])
def test_a_monitor_outside_the_normaliser_does_not_give_the_returns(scales_rewards):
    env = VecNormalize(DummyVecEnv([Noise, Noise]), norm_reward=scales_rewards)
    model = tiny("PPO", VecMonitor(env, info_keywords=("TimeLimit.truncated",)))
    recorded, rewards = learn(model, lambda *_: env.get_original_reward())
    assert recorded.steps["episode/TimeLimit.truncated"]
    facts = describe(model, EvalCallback(model.env)).facts
    assert facts.evaluates_normalised_rewards == scales_rewards
    close(recorded["episode_return"], np.reshape(rewards[:28], (4, 7, 2)).sum(1).ravel())
    assert len(recorded.heard("missing_monitor")) == scales_rewards


def test_every_update_is_logged_once_at_its_own_step():
    model = tiny("PPO", noise_envs())
    recorded, _ = learn(model)
    assert recorded.steps["train/loss"] == recorded.steps["rollout/ep_rew_mean"] == [32, 64]
    assert recorded.values["train/loss"][-1] == model.logger.name_to_value["train/loss"]
    config = recorded.heard("config")[0]["data"]
    assert config["versions"]["torch"] == torch.__version__
    assert {"clip_range": 0.2, "n_steps": 16}.items() <= config["hyperparameters"].items()


def test_vitals_can_be_mirrored_into_the_logger(tmp_path):
    model = tiny("PPO", noise_envs())
    model.set_logger(configure(str(tmp_path), ["csv"]))
    recorded, _ = learn(model, mirror=True)
    table = np.genfromtxt(tmp_path / "progress.csv", delimiter=",", names=True)
    close(table["vitalsobs_max"], recorded["obs_max"].reshape(2, -1).max(1))
    close(table["vitalsobs_min"], recorded["obs_min"].reshape(2, -1).min(1))


@pytest.mark.parametrize("normalised", [False, True])
def test_a_nan_is_found_in_the_envs_own_data(normalised):
    def glitch(env, observation, reward):
        if env.total == 5 and env.index == 1:
            observation["pos"][2] = np.inf
        return observation, reward

    env = noise_envs(DISCRETE, spaces.Dict({"pos": VECTOR}), glitch)
    model = tiny("DQN", VecNormalize(env) if normalised else env, learning_starts=1000)
    with np.errstate(all="ignore"):
        recorded, actions = learn(model, lambda _, step: int(step["actions"][1]))
    assert recorded["nonfinite_obs"].nonzero()[0].tolist() == [4]
    assert recorded["nonfinite_obs"].sum() == 1
    (event,) = recorded.heard("nonfinite")
    where = {"env": 1, "key": "pos", "index": [2], "value": "Infinity", "action": actions[4]}
    assert (event["step"], where.items() <= event["data"].items()) == (10, True)


def test_a_nan_in_the_last_observation_of_an_episode_is_found():
    env = noise_envs(DISCRETE, VECTOR, lambda e, obs, r: (obs * (np.nan if e.total == 7 else 1), r))
    recorded, _ = learn(tiny("DQN", env, learning_starts=1000))
    assert recorded["nonfinite_obs"][6] == recorded["nonfinite_obs"].sum() == 6


def test_fractions_in_an_integer_space_are_noticed():
    integers = spaces.Box(0, 9, (3,), np.int64)
    env = noise_envs(DISCRETE, integers, lambda _, obs, reward: (obs + 0.5, reward))
    recorded, _ = learn(tiny("PPO", env))
    assert [event["data"]["dtype"] for event in recorded.heard("lossy_dtype")] == ["int64"]


class OwnHead(ActorCriticPolicy):
    def _get_action_dist_from_latent(self, latent_pi):
        return self.action_dist.proba_distribution(latent_pi[:, :5])


def test_a_custom_policy_gets_what_can_be_measured_and_one_note():
    recorded, _ = learn(PPO(OwnHead, noise_envs(), n_steps=16, batch_size=16, device=DEVICE))
    (note,) = recorded.heard("note")
    assert "logits" in note["data"]["text"]
    assert (len(recorded["logit_max"]), len(recorded["value_max"])) == (0, 32)
    assert len(recorded["grad_norm"]) == 40


def test_a_hand_written_loop_names_the_layer_before_clipping_spreads_the_nan(either_path):
    network = nn.Sequential(nn.Linear(3, 4), nn.Linear(4, 2)).to(DEVICE)
    optimizer = torch.optim.SGD(network.parameters(), lr=0.1)
    with Run("loop", NO_SERVER) as run:
        run.watch(network, optimizer)
        logits = torch.tensor([[1.0, 5.0, -2.0]], device=DEVICE)
        run.logits(logits, mask=[True, False, True], step=7)
        logits += 100
        run.inputs(np.array([0.5, -3.0]), 2)
        network(torch.ones(3, device=DEVICE)).sum().backward()
        network[1].weight.grad[0, :2] = torch.nan
        clip_grad_norm_(network.parameters(), 1.0)  # imported by name, before any patch
        optimizer.step()
    recorded = Spooled()
    names = ("logit_gap", "obs_abs_max", "reward_max", "nonfinite_grad", "nonfinite_weights")
    assert [recorded[name].tolist() for name in names] == [[3], [3], [2], [2], [26]]
    gradient = recorded.heard("nonfinite")[0]
    assert (gradient["step"], gradient["data"]["layer"]) == (7, "1.weight")


def test_a_run_reads_odd_inputs_and_lets_go_of_what_the_script_drops(monkeypatch):
    monkeypatch.setattr("rlvitals.probes.loop.MOST_LOGITS", 10)
    with Run("loop", NO_SERVER) as run:
        run.inputs({"arm": {"angle": torch.full((2,), 3.0, dtype=torch.bfloat16)}}, 1, step=1)
        run.logits(torch.arange(12.0).reshape(4, 3), mask=[True, True, False])
        dropped = []
        for step in (2, 3):
            network = nn.Linear(1, 1, bias=False)
            run.watch(network, optimizer := torch.optim.SGD(network.parameters(), 0.1))
            (step * network.weight).sum().backward(), optimizer.step()
            dropped.append(weakref.ref(optimizer))
        assert dropped[0]() is None
    recorded = Spooled()
    assert [recorded[name].tolist() for name in ("obs_abs_max", "logit_max")] == [[3], [7]]
    assert [recorded[f"grad_norm/optimizer_{each}"].tolist() for each in (1, 2)] == [[2], [3]]


def test_a_large_nest_of_single_numbers_is_one_array():
    units = {f"unit{n}": {"name": "tank", "place": (n, -n)} for n in range(40)}
    found = dict(leaves({"units": units, "turn": {"mine": True}}))
    assert [*found] == ["units", "turn/mine"]
    assert found["units"].tolist() == [each for n in range(40) for each in (n, -n)]
    for_each_env = {f"sensor{n}": [0.0] * 8 for n in range(10)}
    assert [part.shape for _, part in leaves(for_each_env)] == [(8,)] * 10


def test_a_step_that_mixed_precision_skips_is_no_fault():
    network = nn.Linear(1, 1, bias=False).to(DEVICE)
    optimizer = torch.optim.Adam(network.parameters(), fused=True)
    scaler = torch.amp.GradScaler(DEVICE, init_scale=2.0**127)
    with Run("loop", NO_SERVER) as run:
        run.watch(network, optimizer)
        for _ in range(3):  # the first two overflow
            optimizer.zero_grad()
            scaler.scale(5 * network.weight.sum()).backward()
            scaler.step(optimizer)
            scaler.update()
    recorded = Spooled()
    assert recorded["nonfinite_grad"].tolist() == [0]
    close(recorded["grad_norm"], [5])


@pytest.mark.parametrize("steps_after", [0, 5])
def test_weights_are_sampled_and_still_found_spoilt_at_their_very_step(steps_after, monkeypatch):
    monkeypatch.setattr("rlvitals.probes.hub.DRAIN_SECONDS", 3600)
    network, spoilt_at = nn.Linear(2, 1, bias=False), gradients.CLOSELY_WATCHED_STEPS + 20
    optimizer = torch.optim.SGD(network.parameters(), lr=0.01)
    with Run("loop", NO_SERVER) as run:
        run.watch(network, optimizer)
        for step in range(1, spoilt_at + steps_after + 1):
            run.log({}, step)
            optimizer.param_groups[0]["lr"] = float("inf") if step == spoilt_at else 0.01
            optimizer.zero_grad()
            (network(torch.ones(2)) - 9).square().sum().backward()
            optimizer.step()
    recorded = Spooled()
    first = recorded.heard("nonfinite")[0]
    assert (first["step"], first["data"]["what"]) == (spoilt_at, "weights")
    assert recorded["nonfinite_weights"].tolist() == [0] * (spoilt_at - 1) + [2] * (1 + steps_after)
    assert len(recorded["weight_norm"]) == gradients.CLOSELY_WATCHED_STEPS + 1 + steps_after


def test_what_changes_its_type_or_is_overwritten_between_drains_is_read_as_it_was():
    buffer = Buffer()
    hub = Hub(buffer, lambda: 99)
    hub.probes += [inputs := InputProbe(hub), logits := LogitProbe(hub)]
    for step, kind in enumerate(["f4", "f4", "i4", "f8", "i8", "i8"], 1):
        numbers = np.array([[step, 0]], kind)
        inputs.add(step, numbers, numbers[:, 0])
        logits.add(step, torch.from_numpy(numbers), None if step % 3 else [[True, False]])
        numbers[:] = -1
    hub.drain()

    blocks = [block for contents in buffer.take(1000) for block in contents.blocks]
    for name in (signals.OBS_MAX, signals.REWARD_MIN, signals.LOGIT_MAX):
        found = [value for block in blocks for value in block.columns.get(name, ())]
        assert found == [1, 2, 3, 4, 5, 6]


def test_inputs_are_read_where_no_part_of_an_action_is_continuous():
    buffer = Buffer()
    hub = Hub(buffer, lambda: 99)
    hub.probes.append(inputs := InputProbe(hub))
    for step, seen in enumerate([1.0, 2.0, np.nan], 1):
        inputs.add(step, np.array([[0.0], [seen]]), np.zeros(2), np.zeros((2, 0)))
    hub.drain()

    blocks = [block for contents in buffer.take(1000) for block in contents.blocks]
    found = [value for block in blocks for value in block.columns.get(signals.NONFINITE_OBS, ())]
    assert found == [0, 0, 1]


@pytest.mark.parametrize(
    ("logits", "gap", "sparsity"),
    [
        *(([3, 1, low, low], 2, [0.5]) for low in (-999, -1e4 + 7, -65504, -1e6, -1e9, -np.inf)),
        ([3, 1, 0, -1], 4, []),
        ([3, 1, 0, -3000], 3003, []),
        ([1e4, 1, 0, -1e4], 2e4, []),
        ([1e9, 1e9, -1e9, -1e9], 0, []),
    ],
)
def test_a_mask_is_told_from_logits_that_have_exploded(logits, gap, sparsity):
    buffer = Buffer()
    hub = Hub(buffer, lambda: 99)
    hub.probes.append(probe := LogitProbe(hub, infers_masks=True))
    probe.add(1, torch.tensor([logits], dtype=torch.float32, device=DEVICE))
    hub.drain()

    (contents,) = buffer.take(1000)
    columns = contents.blocks[0].columns
    assert columns[signals.LOGIT_GAP].tolist() == [gap]
    assert [*columns.get(signals.MASK_SPARSITY, ())] == sparsity


@pytest.mark.parametrize(("earlier_gap", "is_mask"), [(3.0, True), (90.0, False)])
def test_a_probability_that_underflows_is_no_mask(earlier_gap, is_mask):
    buffer = Buffer()
    hub = Hub(buffer, lambda: 99)
    hub.probes.append(probe := LogitProbe(hub, infers_masks=True))
    for step, gap in enumerate((earlier_gap, 2.0, torch.inf)):
        probe.add(step, torch.tensor([[0.0, -gap]], device=DEVICE))
        if step == 0:
            hub.drain()
    hub.drain()

    blocks = [block for contents in buffer.take(1000) for block in contents.blocks]
    assert any(signals.MASK_SPARSITY in block.columns for block in blocks) == is_mask
    last = {name: values[-1] for block in blocks for name, values in block.columns.items()}
    assert last[signals.LOGIT_GAP] == -last[signals.LOGIT_MIN] == (0 if is_mask else 104)
    assert (last[signals.ENTROPY_SHARE] == 0) != is_mask


def test_a_finite_mask_after_a_wide_gap_is_no_underflow():
    buffer = Buffer()
    hub = Hub(buffer, lambda: 99)
    hub.probes.append(probe := LogitProbe(hub, infers_masks=True))
    for step, low in enumerate((-60, -1e9)):
        probe.add(step, torch.tensor([[0.0, -1.0, low]], device=DEVICE))
    hub.drain()

    blocks = [block for contents in buffer.take(1000) for block in contents.blocks]
    assert blocks[0].columns[signals.LOGIT_GAP].tolist() == [60, 1]


@pytest.mark.parametrize("mean", [0.0, 3e38, np.nan])
def test_the_narrowest_and_widest_actions_are_named_as_they_last_were(mean):
    hub = Hub(Buffer(), lambda: 99)
    hub.probes.append(probe := GaussianProbe(hub))
    for step, stds in enumerate(([[0.1, 9, 1], [1, 1, 1]], [[2, 1, 1], [1, 1, 0.5]])):
        probe.add(step, torch.full((2, 3), mean), torch.tensor(stds))
    hub.drain()

    blocks = [block for contents in hub.buffer.take(1000) for block in contents.blocks]
    found = {name: list(values) for block in blocks for name, values in block.columns.items()}
    assert (found[signals.STD_MIN_ACTION], found[signals.STD_MAX_ACTION]) == ([2], [0])
    assert found[signals.STD_MAX] == [9, 2]
    assert found[signals.NONFINITE_LOGITS] == [6 * np.isnan(mean)] * 2
