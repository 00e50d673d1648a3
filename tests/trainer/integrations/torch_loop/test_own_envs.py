"""Envs whose classes derive from no library's."""

import sys
from types import FunctionType

import numpy as np
import pytest
import torch

from rlvitals.integrations.torch_loop import env_hooks, own_envs, steps
from rlvitals.integrations.torch_loop.env_hooks import Call
from rlvitals.integrations.torch_loop.failures import Failures
from rlvitals.protocol import events, signals
from support.scripts import call

SCRIPT = """
import gymnasium as gym, numpy as np, rlvitals, torch
rlvitals.attach("job", resume=False)
class Walk:
    def reset(self):
        self.at = 0
        return [0.0]
    def step(self, action):
        self.at += 1
        return [float(self.at)], 2.0, self.at == 4
class Doubled(Walk):
    def step(self, action):
        seen, reward, done = super().step(action)
        return seen, 2 * reward, done, False, {}
class Base:
    reset, step = Walk.reset, Walk.step
class Derived(Base):
    def step(self, action): return super().step(action)[0], 3.0, self.at == 4
class Wrapper:
    def __init__(self, inner): self.inner = inner
    def reset(self): return self.inner.reset()
    def step(self, action): return [0.0], 7.0, bool(any(self.inner.step(action)[2:4]))
class Meter:
    def reset(self): pass
    def step(self, value): return value
def train(env, keeps_the_method=False):
    weight = torch.ones(1, requires_grad=True)
    optimizer = torch.optim.SGD([weight], 0.1)
    kept = env.step
    for _ in range(5):
        env.reset()
        for _ in range(4):
            (kept if keeps_the_method else env.step)(0), Meter().step(1)
        weight.sum().backward(), optimizer.step()
train(Walk(), keeps_the_method=True)
train(Doubled())
train(Derived())
train(Wrapper(Walk()))
train(Wrapper(gym.make("MountainCar-v0", max_episode_steps=4)))
print(type(vars(Meter)["step"]).__name__, type(vars(Wrapper)["step"]).__name__)
"""


def test_the_innermost_env_is_measured_and_other_classes_are_left_as_they_were(server, tmp_path):
    done = call(server, tmp_path, sys.executable, "-c", SCRIPT)

    runs = sorted(server.get("runs")["items"], key=lambda run: run["id"])
    returns = [server.points(run["name"], signals.EPISODE_RETURN)[1] for run in runs]
    assert [run["step"] for run in runs] == [20] * 5
    assert returns == [[8] * 5, [16] * 5, [12] * 5, [8] * 5, [-4] * 5]
    assert done.stdout.split() == ["function", "function"]


@pytest.mark.parametrize(
    ("result", "is_a_step"),
    [
        (([0.5], 1, False), True),
        ((np.zeros(2), np.float32(1), np.True_, None), True),
        (({"x": 1}, 1.0, False, False, {}), True),
        ((1, 3, False), False),  # a state's number and a reward, in either order
        ((1.0, [0.5], False), False),
        (([0.5], False, 1.0), False),
        (([0.5], 1.0, 0.0), False),
        (([0.5], 1.0, False, 3, {}), False),
        (({"a": [0.5]}, {"a": 1.0}, {"a": False}, {}), False),
        (None, False),
    ],
)
def test_only_what_can_be_read_in_one_way_is_a_step(result, is_a_step):
    assert own_envs._is_a_step(result, 1) is is_a_step


def test_several_rewards_need_as_many_envs():
    result = torch.zeros(3, 2), torch.zeros(3), torch.zeros(3, dtype=torch.bool), {}
    assert [own_envs._is_a_step(result, envs) for envs in (1, 3)] == [False, True]


@pytest.mark.parametrize(
    ("reward", "ends", "is_a_step"),
    [
        (torch.float, torch.long, True),
        (torch.long, torch.long, False),
        (torch.float, torch.float, False),
    ],
)
def test_a_batch_may_end_by_integers_if_its_rewards_are_floats(reward, ends, is_a_step):
    result = torch.zeros(3, 2), torch.zeros(3, dtype=reward), torch.zeros(3, dtype=ends), {}
    assert own_envs._is_a_step(result, 3) is is_a_step


@pytest.mark.parametrize(
    "rest", [(), (torch.zeros(3, dtype=torch.bool),), (torch.zeros(3) > 0, {})]
)
def test_a_cost_or_a_player_is_no_end(rest):
    result = torch.zeros(3, 2), torch.zeros(3), torch.zeros(3, dtype=torch.long), *rest
    assert not own_envs._is_a_step(result, 3)


LEGGED = """
import sys, gymnasium as gym, rlvitals, torch
from torch.distributions import Normal
rlvitals.attach("job")
class Robot(gym.Env if sys.argv[1] == "gym" else object):
    num_envs, steps = 8, 0
    def reset(self): return self.step(None)[:2]
    def step(self, actions):
        self.steps += 1
        ends = torch.full((8,), int(self.steps % 10 == 1))
        privileged = torch.full((8, 5), 99.0) if sys.argv[1] == "gym" else None
        return torch.rand(8, 3), privileged, torch.full((8,), 0.5), ends, {"truncation": ends}
env, actor, log_alpha = Robot(), torch.nn.Linear(3, 1), torch.zeros(1, requires_grad=True)
seen, _ = env.reset()
optimizers = [torch.optim.SGD(each, 0.01) for each in (actor.parameters(), [log_alpha])]
seen, _ = env.reset() if sys.argv[1] == "gym" else (seen, None)
for _ in range(130):
    seen, *_ = env.step(Normal(actor(seen), 1.0).sample())
    (actor(seen[:2]).mean() + log_alpha).backward()
    for each in optimizers: each.step(), each.zero_grad()
"""


@pytest.mark.parametrize("base", ["gym", "none"])
def test_a_critics_observations_may_come_before_the_rewards(server, tmp_path, base):
    assert call(server, tmp_path, sys.executable, "-c", LEGGED, base).returncode == 0

    assert server.points("job", signals.EPISODE_RETURN)[1][8:] == [5] * 8 * 12
    assert max(server.points("job", signals.OBS_MAX)[1]) < 1
    assert server.points("job", signals.TRUNCATED_SHARE)[1] == [1, 1]
    # Its batches are smaller than a step of its envs, so nothing shows it to replay.
    assert server.points("job", signals.LOGGED_TEMPERATURE)[1]


SIMULATOR = """
import gymnasium as gym, rlvitals, torch
rlvitals.attach("job")
class Simulator(gym.Env):
    num_envs = property(lambda self: 4)
    def reset(self): return torch.zeros(4, 3), {}
    def step(self, actions):
        ends = torch.zeros(4, dtype=torch.bool)
        return actions.expand(4, 3), torch.ones(4), ends, ends, {}
env, actor = Simulator(), torch.nn.Linear(3, 1)
optimizer, noise = torch.optim.SGD(actor.parameters(), 0.1), torch.distributions.Normal(0, 0.1)
seen, _ = env.reset()
for _ in range(10):
    actions = actor(seen)
    seen, *_ = env.step(actions.detach() + noise.sample(actions.shape))
    actions.sum().backward(), optimizer.step()
"""


def test_a_simulator_counts_all_its_envs_and_added_noise_is_no_policy(server, tmp_path):
    call(server, tmp_path, sys.executable, "-c", SIMULATOR)

    names = {each["name"] for each in server.items("job", "series-names")}
    assert server.points("job", signals.REWARD_MAX) == ([*range(4, 44, 4)], [1] * 10)
    assert signals.STD_MAX not in names


CHANGING = """
import rlvitals, torch
rlvitals.attach("job")
class Walk:
    def reset(self): return [0.0]
    def step(self, action):
        if action: raise StopIteration
        return [0.0], 1.0, False
class Shaped(Walk):
    def step(self, action): ...
class Model:
    def __init__(self): self.network = torch.nn.Linear(1, 1)
    def reset(self): ...
    def step(self, action): return [0.0], 9.0, False
env, weight = Walk(), torch.ones(1, requires_grad=True)
optimizer = torch.optim.SGD([weight], 0.1)
Shaped.step = lambda self, action: "theirs"
for episode in range(15):
    env.reset(), Model().step(0), env.step(0), weight.sum().backward(), optimizer.step()
    try: env.step(1)
    except StopIteration: pass
print(Shaped().step(0))
"""


def test_a_model_a_replaced_step_and_a_routine_exception_mislead_nothing(server, tmp_path):
    done = call(server, tmp_path, sys.executable, "-c", CHANGING)

    assert (done.stdout.strip(), server.run("job")["status"]) == ("theirs", "finished")
    assert server.points("job", signals.REWARD_MAX)[1] == [1] * 15


@pytest.mark.parametrize(
    ("reset", "given", "envs"),
    [
        (lambda self, env_ids: None, [2, 0], [2, 0]),
        (lambda self, *args: None, 1, [1]),
        (lambda self, done_mask: None, torch.tensor([False, True]), [1]),
        (lambda self, seed: None, 1, None),
    ],
)
def test_a_further_argument_may_name_envs_by_number_or_by_mask(reset, given, envs):
    resetting = Call(type("Envs", (), {"reset": reset})(), None, (given,), {}, 0.0)
    assert steps.read_reset(resetting, np.zeros((2, 1)), is_batch=True)[0] == envs


@pytest.mark.parametrize(("moments", "is_crash"), [(range(40), False), ([*range(40), 39], True)])
def test_exceptions_are_routine_only_while_the_training_goes_on(moments, is_crash):
    failures, crash = Failures(), events.Crash("Over", "")
    for moment in moments:
        failures.note_caught((KeyError, ValueError)[moment % 2](), moment, lambda: crash)
    assert bool(failures.caught_at(39)) == is_crash


def test_autoreload_replaces_a_hook_and_does_not_rewrite_it():
    hook = env_hooks.set_hook(type("Env", (), {"step": lambda self, action: None}), "step", print)
    asking = "isinstance(hook, FunctionType), hasattr(hook, '__closure__')"
    scope = {"hook": hook, "FunctionType": FunctionType}
    assert eval(asking, scope | {"__name__": "IPython.extensions.autoreload"}) == (False, False)
    assert eval(asking, scope | {"__name__": "inspect"}) == (True, True)
