import copy
import gc
import pickle
import subprocess
import sys
import weakref
import zipfile

import cloudpickle
import numpy as np
import pytest
import torch
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.callbacks import (
    BaseCallback,
    CheckpointCallback,
    ConvertCallback,
    EvalCallback,
)
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.envs import BitFlippingEnv
from stable_baselines3.common.vec_env import SubprocVecEnv, VecNormalize

import rlvitals
from rlvitals import VitalsCallback
from support.models import BOX, BRANCHES, DISCRETE, IMAGE, MIXED, SWITCHES, noise_envs, tiny
from support.spooled import NO_SERVER, Spooled

LOGITS = ("logit_gap", "entropy_share", "hidden_inactive")
SIGMA = ("std_min", "std_max", "action_scale", "hidden_inactive")
ACTOR_CRITIC = ("grad_norm/actor", "grad_norm/critic", "action_scale", "hidden_inactive")
SOFT = (*ACTOR_CRITIC, "std_min", "grad_norm/ent_coef")
EVERYONE = ("obs_max", "reward_min", "value_max", "grad_norm", "weight_norm", "learning_rate")


def her():
    env = make_vec_env(lambda: BitFlippingEnv(4, continuous=True, max_steps=4), seed=0)
    return tiny("SAC", env, replay_buffer_class=HerReplayBuffer)


def forked():
    options = {"vec_env_cls": SubprocVecEnv, "vec_env_kwargs": {"start_method": START_METHOD}}
    return tiny("MaskablePPO", noise_envs(**options))


START_METHOD = "fork" if sys.platform == "linux" else "spawn"
MODELS = {
    "PPO": (lambda: tiny("PPO", noise_envs()), (*LOGITS, "log_ratio_max")),
    "PPO-box": (lambda: tiny("PPO", noise_envs(BOX)), SIGMA),
    "PPO-gsde": (lambda: tiny("PPO", noise_envs(BOX), use_sde=True), SIGMA),
    "PPO-branches": (lambda: tiny("PPO", noise_envs(BRANCHES)), LOGITS),
    "PPO-switches": (lambda: tiny("PPO", noise_envs(SWITCHES)), LOGITS),
    "PPO-images": (lambda: tiny("PPO", noise_envs(DISCRETE, IMAGE)), LOGITS),
    "PPO-dict": (lambda: tiny("PPO", noise_envs(DISCRETE, MIXED)), LOGITS),
    "PPO-normalised": (lambda: tiny("PPO", VecNormalize(noise_envs(BOX))), SIGMA),
    "A2C": (lambda: tiny("A2C", noise_envs()), LOGITS),
    "MaskablePPO": (lambda: tiny("MaskablePPO", noise_envs()), (*LOGITS, "mask_sparsity")),
    "MaskablePPO-branches": (lambda: tiny("MaskablePPO", noise_envs(BRANCHES)), LOGITS),
    "MaskablePPO-switches": (lambda: tiny("MaskablePPO", noise_envs(SWITCHES)), LOGITS),
    "MaskablePPO-subprocess": (forked, ("legal_actions_min",)),
    "RecurrentPPO": (lambda: tiny("RecurrentPPO", noise_envs()), (*LOGITS, "log_ratio_max")),
    "RecurrentPPO-box": (lambda: tiny("RecurrentPPO", noise_envs(BOX)), SIGMA),
    "TRPO": (lambda: tiny("TRPO", noise_envs(BOX)), SIGMA),
    "DQN": (lambda: tiny("DQN", noise_envs()), ("hidden_inactive",)),
    "DQN-dict": (lambda: tiny("DQN", noise_envs(DISCRETE, MIXED)), ("hidden_inactive",)),
    "QRDQN": (lambda: tiny("QRDQN", noise_envs(), {"n_quantiles": 7}), ("hidden_inactive",)),
    "SAC": (lambda: tiny("SAC", noise_envs(BOX)), SOFT),
    "SAC-gsde": (lambda: tiny("SAC", noise_envs(BOX), use_sde=True), SOFT),
    "SAC-her": (her, SOFT),
    "TD3": (lambda: tiny("TD3", VecNormalize(noise_envs(BOX))), ACTOR_CRITIC),
    "DDPG": (lambda: tiny("DDPG", noise_envs(BOX)), ACTOR_CRITIC),
    "TQC": (lambda: tiny("TQC", noise_envs(BOX)), SOFT),
    "CrossQ": (lambda: tiny("CrossQ", noise_envs(BOX)), SOFT),
}


def trained(build, callback=None):
    model = build()
    model.learn(64, callback=callback)
    model.env.close()
    return model, torch.get_rng_state(), np.random.random()


@pytest.mark.parametrize("name", MODELS)
def test_each_algorithm_is_probed_and_trains_bit_for_bit_the_same(name):
    build, expected = MODELS[name]
    plain, *random_states = trained(build)
    clip = torch.nn.utils.clip_grad_norm_
    watched, *states_after = trained(build, VitalsCallback(url=NO_SERVER))

    for key, weights in plain.policy.state_dict().items():
        assert torch.equal(weights, watched.policy.state_dict()[key]), key
    assert torch.equal(random_states[0], states_after[0])
    assert random_states[1] == states_after[1]
    recorded = Spooled()
    for vital in (*EVERYONE, *expected, "episode_return"):
        assert len(recorded[vital]), vital
        assert np.isfinite(recorded[vital]).all(), vital
    assert not recorded.heard("note")
    assert not any(recorded[f"nonfinite_{what}"].any() for what in ("obs", "grad", "weights"))

    assert torch.nn.utils.clip_grad_norm_ is clip
    buffer = getattr(watched, "rollout_buffer", None) or watched.replay_buffer
    for part in (watched, watched.logger, buffer, watched.env, *watched.policy.modules()):
        assert type(part) is part.__class__


class Copier(BaseCallback):
    """Does what self-play and checkpointing do, in the middle of a rollout."""

    def __init__(self, folder):
        super().__init__()
        self.folder, self.copies = folder, []

    def _on_step(self):
        model = self.model
        if model.num_timesteps == 10:
            self.copies.append(copy.deepcopy(model.policy))
            torch.save(model.policy, self.folder / "policy.pt")
            model.save(self.folder / "model.zip")
            self.loaded = model.load(self.folder / "model.zip")
            if hasattr(model, "replay_buffer"):
                model.save_replay_buffer(self.folder / "replay.pkl")
        for policy in (model.policy, *self.copies):
            policy.predict(np.full(3, 1e6, np.float32), deterministic=True)
        return True


@pytest.mark.parametrize("algorithm", ["PPO", "SAC"])
def test_copies_and_checkpoints_hold_no_trace(algorithm, tmp_path):
    model, copier = tiny(algorithm, noise_envs(BOX)), Copier(tmp_path)
    checkpoints = CheckpointCallback(12, str(tmp_path), save_replay_buffer=True)
    model.learn(64, callback=[copier, VitalsCallback(url=NO_SERVER), checkpoints])

    for part in (copier.loaded, *copier.copies[0].modules()):
        assert type(part) is part.__class__
    saved = [path for path in tmp_path.iterdir() if path.is_file()]
    assert len(saved) >= 4
    for path in saved:
        assert b"rlvitals" not in path.read_bytes()
    with zipfile.ZipFile(tmp_path / "model.zip") as archive:
        assert len(archive.read("data")) < 30_000
    assert Spooled()["hidden_abs_max"].max() < 100


def test_types_compare_and_pickle_as_their_own_in_mid_training():
    model, seen = tiny("PPO", noise_envs()), set()

    def types():
        return [type(part) for part in (model, model.policy, model.env, model.rollout_buffer)]

    def look(*_):
        seen.add((*types(), pickle.dumps([pickle.loads(pickle.dumps(types()))])))
        return True

    own = types()
    model.learn(64, callback=[ConvertCallback(look), VitalsCallback(url=NO_SERVER)])
    assert seen == {(*own, pickle.dumps([own]))}


class Scheduler(BaseCallback):
    def rate(self, _):
        return 1e-3

    def _on_step(self):
        if self.n_calls == 20:
            self.model.save(self.path)
        return True


def test_a_model_that_holds_a_callback_can_be_saved_and_is_let_go(tmp_path):
    scheduler = Scheduler()
    scheduler.path = tmp_path / "model.zip"
    model = tiny("PPO", noise_envs(), learning_rate=scheduler.rate)
    model.learn(64, callback=[scheduler, VitalsCallback(url=NO_SERVER)])
    model.save(tmp_path / "last.zip")
    assert b"rlvitals" not in cloudpickle.dumps(scheduler)

    alive = weakref.ref(model)
    del model, scheduler
    gc.collect()
    assert alive() is None


def test_a_checkpoint_loads_where_rlvitals_is_not_installed(tmp_path):
    tiny("PPO", noise_envs()).learn(32, callback=[Copier(tmp_path), VitalsCallback(url=NO_SERVER)])
    script = (
        "import sys; sys.modules['rlvitals'] = None; import torch, stable_baselines3 as sb3;"
        "sb3.PPO.load('model.zip'); torch.load('policy.pt', weights_only=False)"
    )
    assert subprocess.run([sys.executable, "-c", script], cwd=tmp_path).returncode == 0


def test_evaluation_is_logged_and_kept_out_of_the_vitals():
    wild = noise_envs(DISCRETE, MIXED["pos"], lambda env, obs, reward: (obs * 1e6, reward))
    evaluation = EvalCallback(wild, eval_freq=8, n_eval_episodes=2, verbose=0)
    tiny("PPO", noise_envs()).learn(64, callback=[evaluation, VitalsCallback(url=NO_SERVER)])
    recorded = Spooled()
    assert recorded.steps["vitals/logit_max"] == list(range(2, 66, 2))
    assert recorded["obs_abs_max"].max() < 10
    assert recorded.steps["eval/mean_reward"] == [16, 32, 48, 64]


def test_a_parametrised_policy_can_be_copied_in_mid_training():
    model, copies = tiny("PPO", noise_envs()), []
    torch.nn.utils.parametrizations.weight_norm(model.policy.action_net)
    copier = ConvertCallback(lambda *_: copies.append(copy.deepcopy(model.policy)) or True)
    model.learn(32, callback=[VitalsCallback(url=NO_SERVER), copier])
    assert type(copies[0].action_net) is type(model.policy.action_net)


@pytest.mark.parametrize("algorithm", ["PPO", "SAC", "TD3", "DQN"])
def test_a_script_finds_every_layer_by_its_exact_type(algorithm):
    model, counts = tiny(algorithm, noise_envs(DISCRETE if algorithm == "DQN" else BOX)), set()

    def count(*_):
        counts.add(sum(type(layer) is torch.nn.Linear for layer in model.policy.modules()))
        return True

    count()
    next(iter(model.policy.parameters())).register_hook(lambda _: count() and None)
    model.learn(64, callback=[VitalsCallback(url=NO_SERVER), ConvertCallback(count)])
    assert len(counts) == 1


def test_an_infinite_mask_in_the_network_is_no_fault():
    model = tiny("PPO", noise_envs())
    model.policy.register_buffer("causal_mask", torch.full((2, 2), -torch.inf).triu(1))
    rlvitals.learn(model, 64, callback=VitalsCallback(url=NO_SERVER))
    assert (model.num_timesteps, Spooled().heard("exception")) == (64, [])


def test_two_callbacks_on_one_model_each_see_it_all():
    model = tiny("PPO", noise_envs())
    model.learn(32, callback=[VitalsCallback(name, NO_SERVER) for name in "ab"])
    assert len(Spooled()["logit_max"]) == 2 * 16
    assert type(model) is model.__class__


def test_numpy_set_to_raise_does_not_trip_on_our_arithmetic():
    huge = noise_envs(DISCRETE, MIXED["pos"], lambda env, obs, reward: (obs * np.inf, reward))
    model = tiny("DQN", huge, exploration_final_eps=1.0)
    with np.errstate(all="raise"):
        model.learn(64, callback=VitalsCallback(url=NO_SERVER))
    assert Spooled()["nonfinite_weights"][-1] > 0
