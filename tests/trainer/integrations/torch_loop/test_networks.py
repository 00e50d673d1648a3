"""Networks of less usual kinds, in loops that train in a process of their own."""

import sys

import pytest

from rlvitals.protocol import signals
from support.scripts import call

LOOP = """
import gymnasium as gym, rlvitals, sys, time, torch
from support.plain_loop import network
from torch import nn
from torch.distributions import Categorical
from torch.optim import SGD
rlvitals.attach(sys.argv[1])
def play(actor, update, rounds=24):
    env = gym.make("CartPole-v1")
    seen = env.reset(seed=0)[0]
    for _ in range(rounds):
        rows = []
        for _ in range(64):
            with torch.no_grad(): action = Categorical(logits=actor(torch.as_tensor(seen))).sample()
            rows.append((torch.as_tensor(seen), action))
            seen, _, is_over, *_ = env.step(action.item())
            if is_over: seen = env.reset()[0]
        update(*map(torch.stack, zip(*rows)))
def descend(optimizer, loss):
    optimizer.zero_grad(), loss.mean().backward(), optimizer.step()
torch.manual_seed(0)
"""


def run(server, tmp_path, name, script):
    done = call(server, tmp_path, sys.executable, "-c", LOOP + script, name)
    assert "a fault" not in done.stderr
    return done.returncode


def causes(server, name):
    return [a["cause"] for a in server.items(name, "alerts") if a["severity"] != "info"]


def test_a_layer_that_calls_none_of_its_parts_is_the_policy_and_its_noise_is_no_move(
    server, tmp_path
):
    script = """
class Noisy(nn.Module):
    def __init__(self):
        super().__init__()
        self.mean, self.noise = nn.Linear(4, 2), nn.Linear(4, 2).requires_grad_(False)
    def forward(self, seen):
        return nn.functional.linear(seen, self.mean.weight, self.noise.bias.normal_())
actor = nn.Sequential(Noisy())
optimizer = SGD(actor.parameters(), 0)
play(actor, lambda seen, _: descend(optimizer, actor(seen)))
"""
    assert run(server, tmp_path, "noisy", script) == 0
    assert causes(server, "noisy") == ["frozen_weights"]


def test_a_container_that_ends_in_a_module_of_anothers_is_no_layer(server, tmp_path):
    script = """
class Both(nn.Module):
    def __init__(self):
        super().__init__()
        self.actor, self.critic = nn.Linear(4, 2), nn.Linear(4, 1)
    def forward(self, seen):
        return nn.LogSoftmax(-1)(self.actor(seen))
both = Both()
optimizer = SGD(both.parameters(), 0.01)
play(both, lambda seen, _: descend(optimizer, both.critic(seen)))
"""
    assert run(server, tmp_path, "inline", script) == 0
    assert causes(server, "inline") == ["frozen_weights"]


def test_a_loss_that_is_kept_keeps_no_actions_alive(server, tmp_path):
    script = """
import weakref
decoder, pictures = nn.Linear(4, 4), torch.ones(8, 4)
optimizer, seen = SGD(decoder.parameters(), 0.01), weakref.ref(pictures)
descend(optimizer, loss := torch.distributions.Normal(decoder(pictures), 1).log_prob(pictures))
del pictures
assert seen() is None
"""
    assert run(server, tmp_path, "decoder", script) == 0


def test_a_critic_with_a_value_for_each_action_is_measured_and_optimisers_have_their_names(
    server, tmp_path
):
    script = """
BUFFER_SIZE = 1000
class Agent:
    def __init__(self):
        self.actor, self.critic = network(4, 2), network(4, 2)
        self.critic[2].bias.data += 50
        self.actor_optimizer = SGD(self.actor.parameters(), 0.01)
        self._optim = SGD(self.critic.parameters(), 1e-6)
def update(seen, _):
    time.sleep(0.06)  # what kind of learner it is gets settled by the clock
    descend(agent._optim, agent.critic(seen).square())
    descend(agent.actor_optimizer, agent.actor(seen).square())
agent = Agent()
play(agent.actor, update)
"""
    assert run(server, tmp_path, "soft", script) == 0
    assert 48 < min(values := server.points("soft", signals.VALUE_MAX)[1]) <= max(values) < 52
    names = {each["name"] for each in server.items("soft", "series-names")}
    assert {f"{signals.GRAD_NORM}/agent.{end}" for end in ("actor_optimizer", "critic")} <= names


def test_log_probabilities_that_broadcast_are_not_taken_for_a_large_batch(server, tmp_path):
    script = """
actor = network(4, 2)
actor[2].bias.data += torch.tensor([0.5, -0.5])
optimizer = SGD(actor.parameters(), 1e-3)
def update(seen, actions):
    new = Categorical(logits=actor(seen)).log_prob(actions)
    descend(optimizer, (new[:, None] - new.detach()).exp().clamp(0.8, 1.2))
play(actor, update, 6)
"""
    assert run(server, tmp_path, "square", script) == 0
    assert causes(server, "square") == ["rollout_mismatch"]


def test_weights_that_no_optimiser_holds_are_not_called_finite(server, tmp_path):
    script = """
actor, critic, sizes = network(4, 2), network(4, 1), [float("nan"), 1.1, 1.1]
optimizer = SGD(critic.parameters(), 1e-3)
def update(seen, _):
    descend(optimizer, critic(seen).square())
    actor[0].weight.data *= sizes.pop()
play(actor, update)
"""
    assert run(server, tmp_path, "searched", script) == 1
    diagnosis = server.of("searched", "diagnosis")
    assert (diagnosis["cause"], diagnosis["weights_finite"]) == ("nonfinite_weights", False)


def test_gradients_that_pile_up_are_told_from_every_way_of_clearing_them(server, tmp_path):
    script = """
def by_hand(change):
    return lambda layer: [change(p.grad.data) for p in layer.parameters() if p.grad is not None]
WAYS = {
    "dropped": lambda layer: layer.zero_grad(),
    "in_place": lambda layer: layer.zero_grad(set_to_none=False),
    "unversioned": by_hand(torch.Tensor.zero_),
    "trace": by_hand(lambda gradient: gradient.mul_(0.9)),
    "forgotten": lambda layer: None,
}
actor = network(4, 2)
kept = {name: nn.Linear(4, 1) for name in (*WAYS, "copied", "decayed", "summed")}
optimizers = {name: SGD(layer.parameters(), 1e-6) for name, layer in kept.items()}
class Summing(SGD):
    calls = 0
    def step(self):
        self.calls += 1
        if self.calls % 8 == 0: super().step(), self.zero_grad()
optimizers["summed"] = Summing(kept["summed"].parameters(), 1e-6)
log_alpha = torch.zeros(1, requires_grad=True)
own, tuner = SGD(actor.parameters(), 1e-3), SGD([log_alpha], 1e-3)
def update(seen, _):
    # This leaves gradients in the others too, as an actor's loss does in its critic.
    descend(own, log_alpha + actor(seen).square() + sum(layer(seen) for layer in kept.values()))
    log_alpha.grad.uniform_(0.1, 0.2), tuner.step()
    by_hand(lambda gradient: gradient.mul_(0.9))(kept["decayed"])
    optimizers["decayed"].step(), optimizers["summed"].step()
    for name, clear in WAYS.items():
        clear(kept[name])
        for half in seen.chunk(2): kept[name](half).square().mean().backward()
        nn.utils.clip_grad_norm_(kept[name].parameters(), 0.5)
        optimizers[name].step()
    for p in kept["copied"].parameters():
        p.grad.normal_()
    optimizers["copied"].step()
play(actor, update, 10)
"""
    assert run(server, tmp_path, "piling", script) == 0
    (alert,) = (a for a in server.items("piling", "alerts") if a["severity"] != "info")
    assert alert["cause"] == "unzeroed_gradients"
    assert "gradient of kept.forgotten.weight, and nothing" in alert["summary"]


def test_a_loss_that_broadcasts_and_a_sync_in_the_wrong_direction_are_named(server, tmp_path):
    script = """
actor, target = network(4, 2), network(4, 2)
target.load_state_dict(actor.state_dict())
own, updates = SGD(actor.parameters(), 0.1), iter(range(1000))
def update(seen, _):
    descend(own, (actor(seen)[:, :1] - seen[:, 0]).square())
    if next(updates) % 3 == 2: actor.load_state_dict(target.state_dict())
play(actor, update, 130)
"""
    assert run(server, tmp_path, "slips", script) == 0
    broadcast, undone = (a for a in server.items("slips", "alerts") if a["severity"] != "info")
    assert (broadcast["cause"], undone["cause"]) == ("broadcast_loss", "frozen_weights")
    assert "<string>:20, a tensor of shape (64, 1) becomes (64, 64)" in broadcast["summary"]


def test_a_backward_pass_over_a_list_hides_no_clearing(server, tmp_path):
    script = """
actor = network(4, 2)
optimizer = SGD(actor.parameters(), 1e-3)
def update(seen, _):
    optimizer.zero_grad(set_to_none=False)
    torch.autograd.backward([actor(seen).square().mean()])
    optimizer.step()
play(actor, update, 10)
"""
    assert run(server, tmp_path, "listed", script) == 0
    assert not causes(server, "listed")


def test_an_encoder_that_the_critic_trains_does_not_hide_a_frozen_actor(server, tmp_path):
    script = """
encoder, head, critic = nn.Linear(4, 8), network(8, 2), nn.Linear(8, 1)
forgotten = SGD(head.parameters(), 0.01)
optimizer = SGD([*encoder.parameters(), *critic.parameters()], 0.01)
play(nn.Sequential(encoder, head), lambda seen, _: descend(optimizer, critic(encoder(seen)) ** 2))
"""
    assert run(server, tmp_path, "shared", script) == 0
    assert set(server.points("shared", signals.POLICY_CHANGE)[1]) == {0}


@pytest.mark.parametrize("name", ["branches", "actor_critic"])
def test_a_critic_that_no_name_sets_apart_is_no_part_of_the_policy(server, tmp_path, name):
    script = f"""
{name} = nn.ModuleList([network(4, 2), network(4, 1)])
optimizer = SGD({name}[1].parameters(), 0.01)
act = lambda seen: [each(seen) for each in {name}][0]
play(act, lambda seen, _: descend(optimizer, {name}[1](seen) ** 2))
"""
    assert run(server, tmp_path, "branched", script) == 0
    assert set(server.points("branched", signals.POLICY_CHANGE)[1]) == {0}
    assert server.points("branched", signals.HIDDEN_ABS_MAX)[1]


def test_a_policy_that_scores_each_action_ends_in_its_head(server, tmp_path):
    script = """
scorer = nn.Sequential(nn.Linear(4, 2).requires_grad_(False), nn.Linear(2, 8), nn.Linear(8, 1))
optimizer = SGD(scorer.parameters(), 0.01)
act = lambda seen: scorer(torch.stack([seen, -seen])[None]).ravel()
play(act, lambda seen, _: descend(optimizer, scorer(seen) ** 2))
"""
    assert run(server, tmp_path, "scoring", script) == 0
    assert min(server.points("scoring", signals.POLICY_CHANGE)[1]) > 0
