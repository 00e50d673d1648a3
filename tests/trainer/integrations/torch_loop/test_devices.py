"""Tensors that are not simply in this process's memory. `tests/cuda` has a real GPU."""

import sys

import pytest

from rlvitals.protocol import signals
from support.scripts import call
from support.trainings import alarms, alert, events, series, values

SHARDED = """
import datetime, os, sys, time, gymnasium as gym, rlvitals, torch
from torch import distributed, nn
from torch.distributed.fsdp import fully_shard
class Policy(nn.Sequential):
    def __init__(self):
        super().__init__(nn.Linear(3, 33), nn.Tanh(), nn.Linear(33, 1))
        self.std = nn.Parameter(torch.ones(1))  # whose memory is freed after each call
    def forward(self, seen):
        choice = torch.distributions.Normal(super().forward(seen), self.std)
        return (action := choice.sample()), choice.log_prob(action)
def train(rank):
    if rank == 0:
        rlvitals.attach("job")
    distributed.init_process_group(
        "gloo", f"file://{os.getcwd()}/meeting", datetime.timedelta(seconds=30), 2, rank
    )
    policy, env = Policy(), gym.make("Pendulum-v1")
    fully_shard(policy, mesh=distributed.init_device_mesh("cpu", (2,)), reshard_after_forward=True)
    optimizer = torch.optim.Adam(policy.parameters())
    for _ in range(150):
        action, log_prob = policy(torch.as_tensor(env.reset()[0]))
        env.step(action.numpy())
        log_prob.backward()
        nn.utils.clip_grad_norm_(policy.parameters(), 0.5)
        optimizer.step(), optimizer.zero_grad()
    distributed.barrier(), distributed.destroy_process_group()
os.environ["GLOO_SOCKET_IFNAME"] = "lo"
if os.fork() == 0:
    train(1), os._exit(0)
train(0)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it forks, and names the loopback device")
def test_a_rank_reads_its_own_shards_without_the_others(server, tmp_path):
    done = call(server, tmp_path, sys.executable, "-c", SHARDED)
    assert done.returncode == 0, done.stderr
    assert len(values(server, "job", signals.GRAD_NORM)) == 150
    assert values(server, "job", signals.STD_MIN)[0] == 1
    assert not alarms(server, "job")


SIMULATED = """
import sys, types, rlvitals, torch
from rlvitals.integrations.torch_loop import steps
from rlvitals.probes import transit
from support import gpu_loop
name, *ways = sys.argv[1:]
if name == "late":  # nothing arrives until it is waited for
    transit._next_event = lambda _: types.SimpleNamespace(query=bool, synchronize=bool)
    steps.is_on_gpu = transit.is_on_gpu = torch.is_tensor
if "large" in ways:
    transit.OBSERVATION_BYTES = 100
class Simulator(gpu_loop.Simulator):
    def reset(self, options=None, **_):
        return (self.state, {}) if options else super().reset()
    def step(self, action):
        seen, rewards, _, cut, _ = whole = super().step(action)
        return (seen, rewards, cut, {"time_outs": cut}) if "old" in ways else whole
class Resetting:
    single_observation_space = Simulator.observation_space
    single_action_space = Simulator.action_space
    def __init__(self, *given):
        self.env = Simulator(*given)
        self.reset = self.env.reset
    def step(self, actions):
        seen, rewards, *ends, info = self.env.step(actions)
        if "resets" in ways:
            self.env.reset(options={"env_idx": ends[-1].nonzero()[:, 0]})
        return seen, rewards, ends[0], ends[-1], info
rlvitals.attach(name)
gpu_loop.DEVICE, gpu_loop.Simulator = "cpu", Resetting
gpu_loop.train(gpu_loop.Settings("simulator", num_envs=8, updates=7, fault="nan"))
"""
READ = (signals.REWARD_MIN, signals.ACTION_SCALE, signals.EPISODE_RETURN)


@pytest.fixture
def simulate(server, tmp_path):
    def run(*arguments):
        done = call(server, tmp_path, sys.executable, "-c", SIMULATED, *arguments)
        assert done.returncode == 0, done.stderr

    return run


def test_steps_that_arrive_late_read_as_those_that_are_at_hand(server, simulate):
    simulate("late", "old"), simulate("direct", "resets")
    for name in (*READ, signals.OBS_MAX, signals.TRUNCATED_SHARE):
        assert values(server, "late", name)
        assert repr(server.points("late", name)) == repr(server.points("direct", name))
    assert set(values(server, "late", signals.EPISODE_LENGTH)) == {100}  # no first, shortened one
    assert "[30] is NaN in env 7" in alert(server, "late", "nonfinite_observation")["summary"]


def test_observations_that_are_too_large_to_fetch_leave_the_rest(server, simulate):
    simulate("late", "large")
    assert signals.OBS_MAX not in series(server, "late") >= set(READ)
    (note,) = server.of("late", "checks")["notes"]
    assert "8 MB" in note


FAILING = """
import sys, rlvitals, torch
from support import gpu_loop, models
class Failed(torch.overrides.TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function.__name__ in ("numpy", "cpu", "item", "tolist", "__bool__", "to"):
            raise RuntimeError("CUDA error: device-side assert triggered")
        return function(*args, **kwargs or {})
def edit(env, *step):
    if env.total == 100:
        Failed().__enter__()
    return step
rlvitals.attach("job")
if sys.argv[1] == "model":
    models.tiny("PPO", models.noise_envs(models.DISCRETE, models.VECTOR, edit, n_envs=1)).learn(999)
gpu_loop.fill_the_memory, gpu_loop.DEVICE = Failed().__enter__, "cpu"
gpu_loop.train(gpu_loop.Settings(fault="memory"))
"""


@pytest.mark.parametrize(("trainer", "step"), [("model", 100), ("loop", 7 * 32 * 4)])
def test_a_crash_is_described_though_no_tensor_can_be_read(server, tmp_path, trainer, step):
    done = call(server, tmp_path, sys.executable, "-c", FAILING, trainer)
    assert done.stderr.count("the GPU has failed") == 1
    (crash,) = events(server, "job", "exception")
    assert crash["counter"] == step
    assert server.run("job")["verdict"] == "A check failed on the GPU"
    assert trainer == "loop" or "the last good checkpoint" in crash["recording"]
