"""Loops that move on from a warm-up, or that leave some of their updating out."""

import sys

import pytest

from rlvitals.protocol import signals
from support.scripts import call

PRELUDE = """
import gymnasium as gym, itertools, rlvitals, torch
from rlvitals.probes.hub import Hub
from support.plain_loop import network
rlvitals.attach("job")
env, actor, critic = gym.make("CartPole-v1"), network(4, 2), network(4, 1)
actor_opt = torch.optim.SGD(actor.parameters(), 1e-3)
critic_opt = torch.optim.SGD(critic.parameters(), 0.05)
taken = itertools.count(1)
def rollout(steps):
    seen = env.reset(seed=0)[0]
    for _ in range(steps):
        action = torch.distributions.Categorical(logits=actor(torch.as_tensor(seen))).sample()
        seen, _, is_over, *_ = env.step(int(action))
        if is_over: seen = env.reset()[0]
        if next(taken) % 250 == 0: [hub.drain() for hub in Hub.alive]
def evaluate(): rollout(7)
def fit(*optimizers):
    (actor(torch.ones(4)).square().sum() + critic(torch.ones(4)).square().sum()).backward()
    for each in optimizers: each.step(), each.zero_grad()
"""


@pytest.fixture
def attached(server, tmp_path):
    def run(script):
        (tmp_path / "train.py").write_text(PRELUDE + script)
        done = call(server, tmp_path, sys.executable, "train.py")
        assert done.returncode == 0, done.stderr
        return server.run("job")

    return run


def test_the_rounds_that_follow_a_warm_up_are_the_trainings(attached, server):
    run = attached("rollout(50)\nfor _ in range(4): fit(actor_opt), rollout(100), evaluate()")
    assert run["step"] == 450
    assert server.points("job", signals.REWARD_MAX)[0] == [*range(1, 51), *range(151, 451)]


@pytest.mark.parametrize("then", ["None", "fit(critic_opt)"])
def test_an_evaluation_before_the_second_rollout_is_not(attached, then):
    run = attached(f"for _ in range(4): rollout(100), fit(actor_opt), rollout(7), {then}")
    assert run["step"] == 400


def test_an_evaluation_that_came_before_the_first_update_counts_only_once(attached):
    run = attached("""
def simulate(env, is_eval=False):
    for _ in range(5):
        if not is_eval: fit(actor_opt)
        env.step(0)
eval_env = gym.make("MountainCar-v0")
eval_env.reset()
for _ in range(4):
    simulate(eval_env, is_eval=True)
    env.reset(), simulate(env)
""")
    assert run["step"] == 5 + 4 * 5


IN_ONE_FUNCTION = """
class Agent:
    def __init__(self): self.gamma, self.total_steps = 0.9, 7
    def learn(self): fit(actor_opt)
for round in range(4):
    env.reset()
    for _ in range(2): env.step(0)
    for n in range(5):
        if round: env.step(n % 2)
        else: env.step(1)
    for _ in range(round): env.step(0)
    Agent().learn()
    env.reset()
    for _ in range(3): env.step(0)
env.reset()
for _ in range(5): env.step(0)
"""


def test_a_later_loop_is_an_evaluation_unless_it_goes_on_with_the_episode(attached, server):
    run = attached(IN_ONE_FUNCTION)
    assert run["step"] == 4 * 7 + 6
    assert server.get(f"runs/{run['id']}")["config"]["hyperparameters"] == {"gamma": 0.9}


@pytest.mark.parametrize(("again", "state"), [(1000, "open"), (130, "resolved")])
def test_updates_that_stop_are_worth_knowing(attached, server, again, state):
    attached(f"for n in range(140): rollout(50), (n < 20 or n > {again}) and fit(actor_opt)")
    (alert,) = [each for each in server.items("job", "alerts") if each["rule"] == "updates_stopped"]
    assert (alert["severity"], alert["state"]) == ("info", state)
    assert "since step 1,000," in alert["summary"]


def test_steps_that_are_counted_late_are_no_pause_in_the_updates(attached, server):
    run = attached("""
for _ in range(10): rollout(50), fit(actor_opt)
for _ in range(2): rollout(6000), fit(actor_opt)
""")
    assert run["step"] == 12_500
    assert "updates_stopped" not in {each["rule"] for each in server.items("job", "alerts")}


@pytest.mark.parametrize(("both", "unstepped"), [(True, []), (False, ["critic_opt"])])
def test_each_optimisers_rate_and_idleness_is_known(attached, server, both, unstepped):
    stepped = "actor_opt, critic_opt" if both else "actor_opt"
    run = attached(f"for _ in range(12): rollout(50), fit({stepped})")
    facts = server.get(f"runs/{run['id']}")["config"]["facts"]
    assert facts.get("unstepped_optimizers", []) == unstepped
    if both:
        assert server.points("job", signals.LEARNING_RATE)[1][-1] == 1e-3
        assert server.points("job", signals.HIGHEST_LEARNING_RATE)[1][-1] == 0.05
