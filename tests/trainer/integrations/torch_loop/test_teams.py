"""Envs with several agents that act at once."""

import sys

import numpy as np
import pytest

from rlvitals.integrations.torch_loop.teams import Team, as_one
from rlvitals.protocol import signals
from support.scripts import call

SCRIPT = """
import numpy as np, rlvitals, torch
class Relay:
    metadata = {"name": "relay_v0"}
    def __init__(self, pay, bad_step=0):
        self.pay, self.bad_step, self.steps = pay, bad_step, 0
    def look(self):
        return {agent: np.float32([self.at, self.steps % 7]) for agent in self.agents}
    def reset(self, seed=None, options=None):
        self.at, self.agents = 0, ["first", "second"]
        return self.look(), {}
    def step(self, actions):
        self.at, self.steps = self.at + 1, self.steps + 1
        seen, rewards = self.look(), dict(zip(self.agents[::-1], self.pay))
        if self.steps == self.bad_step: seen["second"][1] = np.inf
        terminated = {agent: agent == "first" and self.at == 3 for agent in self.agents}
        truncated = dict.fromkeys(self.agents, self.at == 4)
        self.agents = [x for x in self.agents if not (terminated[x] or truncated[x])]
        return seen, rewards, terminated, truncated, {}
def train(name, env):
    rlvitals.attach(name)
    policy = torch.nn.Sequential(torch.nn.Linear(2, 8), torch.nn.Tanh(), torch.nn.Linear(8, 3))
    optimizer = torch.optim.SGD(policy.parameters(), 0.01)
    for _ in range(50):
        seen, loss = env.reset()[0], 0
        while env.agents:
            rows = torch.tensor(np.array([seen[agent] for agent in env.agents])).clamp(max=9)
            choices = torch.distributions.Categorical(logits=policy(rows))
            loss += choices.log_prob(drawn := choices.sample()).sum()
            seen = env.step(dict(zip(env.agents, drawn.tolist())))[0]
        optimizer.zero_grad(), (loss / 100).backward(), optimizer.step()
train("own", Relay([1.0, 1.0]))
import pettingzoo.utils
class Zoo(Relay, pettingzoo.ParallelEnv): pass
train("rivals", pettingzoo.utils.BaseParallelWrapper(Zoo([2.0, -2.0])))
train("broken", Zoo([1.0, 1.0], bad_step=101))
class Alone:
    def __init__(self, inner): self.inner = inner
    def reset(self): return self.inner.reset()[0]["second"]
    def step(self, action):
        seen, rewards, *_ = self.inner.step({"first": 0, "second": action})
        return seen["second"], rewards["second"], not self.inner.agents
class Table(torch.nn.Module):  # as TorchRL's losses hold
    __eq__, __hash__ = lambda *_: 1 / 0, object.__hash__
def choose(network, seen):
    choices = torch.distributions.Categorical(logits=network(torch.tensor(seen)))
    return choices.log_prob(drawn := choices.sample()), drawn.item()
def train_one(name, env):
    rlvitals.attach(name)
    opponent, learner = torch.nn.Linear(2, 3), torch.nn.Linear(2, 3)
    learner.table = Table()
    optimizer = torch.optim.SGD(learner.parameters(), 0.001)
    for _ in range(200):
        env.reset()
        for _ in range(4):
            choose(opponent, [0.0, 1.0]) if name == "opposed" else None
            loss, action = choose(learner, [1.0, 0.0])
            env.step({"first": 0, "second": action} if name == "opposed" else action)
        optimizer.zero_grad(), loss.backward(), optimizer.step()
train_one("opposed", Zoo([2.0, -2.0]))
import time; time.sleep(1)  # a search for envs is made only so often
train_one("wrapped", Alone(Zoo([2.0, -2.0])))
"""


def test_agents_are_measured_as_one_env_and_judged_only_if_paid_alike(server, tmp_path):
    assert call(server, tmp_path, sys.executable, "-c", SCRIPT).returncode == 0

    runs = {name: server.run(name) for name in ("own", "rivals", "broken")}
    assert {(run["step"], run["env"]) for run in runs.values()} == {(200, "relay_v0")}
    assert server.points("own", signals.EPISODE_RETURN)[1] == [7] * 50
    assert server.points("rivals", signals.EPISODE_RETURN)[1] == [2] * 50
    assert set(server.points("rivals", signals.REWARD_ABS_MAX)[1]) == {2}
    assert server.points("own", signals.LOGIT_GAP)[1]
    assert server.points("own", signals.POLICY_CHANGE)[1]
    assert [run["learning"] == "unknown" for run in runs.values()] == [False, True, False]
    assert [run["health"] == "critical" for run in runs.values()] == [False, False, True]
    assert server.points("wrapped", signals.EPISODE_RETURN)[1][-150:] == [8] * 150
    checks = {each["rule"]: each["state"] for each in server.items("opposed", "checks")}
    assert checks["frozen_weights"] == "no_signal"
    (alert,) = [each for each in server.get("alerts")["items"] if each["severity"] != "info"]
    assert (alert["step"], alert["summary"][:16]) == (101, "obs['second'][1]")


@pytest.mark.parametrize(
    ("ends", "terminated", "truncated"),
    [
        (({"a": True, "b": False}, {"a": False, "b": False}), False, False),
        (({"a": True, "b": np.True_}, {"a": False, "b": True}), True, False),
        (({"a": True, "b": False}, {"a": False, "b": True}), False, True),
        (({"a": True, "__all__": False}, {"__all__": False}), False, False),
        (({"a": False, "__all__": True}, {}), True, False),
        (({"a": True, "b": True},), True, False),
        (({}, {}), False, False),
    ],
)
def test_an_episode_ends_with_its_last_agent(ends, terminated, truncated):
    result, shares = as_one(("seen", {"a": 1, "b": np.float32([2])}, *ends, {}))
    assert (result, shares.tolist()) == (("seen", 3, terminated, truncated, {}), [1, 2])


@pytest.mark.parametrize(
    "result",
    [
        ("seen", {"speed": 1, "cost": 2}, False, {}),  # one agent with several goals
        ("seen", {"a": np.zeros(4)}, {"a": np.zeros(4, bool)}, {}),
        ("seen", {"a": None}, {"a": False}, {}),
    ],
)
def test_other_steps_stay_as_they_are(result):
    assert as_one(result) == (result, None)


@pytest.mark.parametrize(
    ("cycle", "is_divided"),
    [
        ([[-1, -1]] * 4 + [[-1, -2]], False),
        ([[-0.01, -0.01]] * 20 + [[1, -1]], True),
        ([[5, 5.1], [np.inf, 0], [np.nan, 0]], False),
        ([[3, 3], [0, 5], [5, 0], [1, 1]], True),
        ([[1], [2]], False),
    ],
)
def test_a_team_is_divided_by_rewards_that_often_differ(cycle, is_divided):
    team = Team()
    for shares in cycle * 200:
        team.add(np.array(shares, float))
    assert team.is_divided is is_divided


def test_a_nan_is_not_hidden_by_a_larger_reward():
    assert np.isnan(Team().add(np.array([5, np.nan, -9])))
