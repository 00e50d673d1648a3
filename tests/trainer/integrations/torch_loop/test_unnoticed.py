"""What a script could notice of the hooks, and odd parts that must cost it no series."""

import sys

import pytest

from rlvitals.protocol import signals
from support.scripts import call

PRELUDE = """
import gymnasium as gym, numpy as np, torch
from torch.distributions import Categorical
from support.plain_loop import network
class Game:
    def step(self, action): return np.zeros(4, "f"), 1.0, False, False, {}
class Mine(Game, gym.Env):
    action_space = gym.spaces.Discrete(2)
    def reset(self, **_): return np.zeros(4, "f"), {}
def train(env, policy, optimizer, steps=40):
    seen = env.reset(seed=0)[0]
    for _ in range(steps):
        choice = Categorical(logits=policy(torch.as_tensor(seen)))
        action = choice.sample()
        seen, _, is_over, *_ = env.step(int(action))
        if is_over: seen = env.reset()[0]
        choice.log_prob(action).backward(), optimizer.step(), optimizer.zero_grad()
"""


@pytest.fixture
def attached(server, tmp_path):
    def run(script):
        done = call(server, tmp_path, sys.executable, "-c", f"import rlvitals\n{PRELUDE}{script}")
        assert done.returncode == 0, done.stderr
        return done.stdout.split()

    return run


UNNOTICED = """
import cloudpickle, inspect, pickle, sys, threading, types, warnings, weakref
from torch.multiprocessing.reductions import StorageWeakRef
optax = sys.modules["optax"] = types.ModuleType("optax")
exec("def adam(): pass", elsewhere := {"__name__": "optax._src.alias"})
optax.adam = optax.adamw = optax.rmsprop = optax.sgd = optax.apply_updates = elsewhere["adam"]
rlvitals.attach("job")
env, policy = Mine(), network(4, 2)

def keeps_its_locals(rate=0.1):
    (settings,) = tuple([locals(), rate][:1])
    train(env, policy, optimizer := torch.optim.SGD(policy.parameters(), rate))
    return [*settings] == ["rate"]
def drops_its_data():
    alive, policy = weakref.ref(data := np.zeros(9)), network(4, 2)
    train(env, policy, torch.optim.SGD(policy.parameters(), 0.1))
    del data
    return alive() is None
print(keeps_its_locals(), drops_its_data())

utils = torch.nn.utils
hooked = [utils.clip_grad_norm_, utils.clip_grad_value_, optax.adam, Categorical.sample]
print(b"rlvitals" not in pickle.dumps([*hooked, gym.Wrapper.step]))
print(b"rlvitals" not in cloudpickle.dumps([*hooked, env, env.step, Mine.reset]))

print(inspect.getfullargspec(env.step).args == ["self", "action"] and bool(env.reset.__code__))
torch.compile(lambda action: env.step(action.item()), backend="eager")(torch.zeros(1))
print(torch._dynamo.utils.counters["frames"]["total"] < 10)

class Shaped(Game):
    def step(self, action): return None, 100.0, False, False, {}
class Both(Mine, Shaped): pass
print(Both().step(0)[1] == 100)

inputs = torch.ones(8, 4)
storage = StorageWeakRef(inputs.untyped_storage())
Categorical(logits=policy(inputs)).log_prob(torch.zeros(8))
del inputs
print(storage.expired())
storages = []
for _ in range(8):
    storages.append(StorageWeakRef((logits := torch.zeros(2**21)).untyped_storage()))
    Categorical(logits=logits).sample()
print(sum(not each.expired() for each in storages) == 2)

class Remote(Mine):
    async def step(self, action): pass
def counting(env, **_): counting.calls += 1
counting.calls = 0
class Counted(Mine): reset = counting
Counted().reset()
print(inspect.iscoroutinefunction(Remote().step), Counted().reset.calls == 1)

with warnings.catch_warnings(record=True) as warned:
    utils.clip_grad_norm_((each for each in ()), 1)
print("empty generator" in str(warned[0].message))
scoring = lambda mean: torch.distributions.Exponential(mean, False).log_prob(mean)
print(bool(torch.fx.symbolic_trace(scoring)), threading.active_count() == 1)
"""

GROWING = """
class Growing(Mine):
    seen = torch.zeros(4)
    def reset(self, **_): return self.seen, {}
    def step(self, action): return self.seen, 1.0, False, False, {}
rlvitals.attach("job")
env, policy = Growing(), network(4, 2)
train(env, policy, torch.optim.SGD(policy.parameters(), 0.1))
print(len(env.seen.resize_(8)))
with rlvitals.Run("by hand") as run:
    run.inputs(env.seen, 1.0, step=1)
print(len(env.seen.resize_(16)))
"""


def test_variables_pickles_methods_threads_and_memory_are_as_without_us(attached):
    assert attached(UNNOTICED) == ["True"] * 14


def test_an_envs_tensors_can_still_be_resized(attached):
    assert attached(GROWING) == ["8", "16"]


COPIES = """
import copy, gc, time, weakref
rlvitals.attach("job")
env, policy, copies = gym.make("CartPole-v1"), network(4, 2), []
optimizer, seen = torch.optim.SGD(policy.parameters(), 0.01), env.reset(seed=0)[0]
for move in range(1, 121):
    tree = [copy.deepcopy(env.unwrapped) for _ in range(300 if move == 1 else 3)]
    for node in tree: node.step(0)
    choice = Categorical(logits=policy(torch.as_tensor(seen)))
    seen, _, is_over, *_ = env.step(int(action := choice.sample()))
    if is_over: seen = env.reset()[0]
    if move >= 20:
        choice.log_prob(action).backward(), optimizer.step(), optimizer.zero_grad()
for _ in range(8):
    adapted = copy.deepcopy(policy)
    inner = torch.optim.SGD(adapted.parameters(), 0.1)
    adapted(torch.ones(4)).sum().backward(), inner.step()
    copies.append(weakref.ref(adapted[0].weight))
assert any([torch.is_tensor(each) for each in gc.get_objects()])
for _ in range(200):  # they are held until the next update has been drained
    if (alive := sum(each() is not None for each in copies)) == 1: break
    time.sleep(0.05), policy(torch.ones(4)).sum().backward(), optimizer.step()
print(alive)
"""


def test_copies_of_the_env_are_not_counted_and_those_of_a_network_not_held(attached, server):
    assert attached(COPIES) == ["1"]
    assert server.run("job")["step"] == 120


ODD_PARTS = """
class Relative(torch.optim.Optimizer):
    def __init__(self, weights): super().__init__(weights, {"lr": None})
    def step(self): pass
class TemperatureMonitor(gym.Wrapper): pass
def main(gamma=0.9):
    settings, policy = dict(locals()), torch.jit.script(network(4, 2))
    optimizer, kind = Relative(policy.parameters()), TemperatureMonitor
    step, reset = kind.step, kind.reset
    kind.step, kind.reset = lambda *a: step(*a), lambda env, **k: reset(env, **k)
    train(kind(gym.make("CartPole-v1")), policy, optimizer, 200)
rlvitals.attach("job")
main()
"""


def test_odd_optimisers_networks_and_wrappers_cost_no_series(attached, server):
    attached(ODD_PARTS)

    assert len(server.points("job", signals.GRAD_NORM)[0]) == 200
    assert 100 < sum(server.points("job", signals.EPISODE_RETURN)[1]) <= 200
    config = server.get(f"runs/{server.run('job')['id']}")["config"]
    assert config["hyperparameters"] == {"gamma": 0.9}


ODD_WEIGHTS = """
import weakref
from torch import nn
from torch.multiprocessing.reductions import StorageWeakRef
def trained():
    torch.manual_seed(0)
    policy = network(4, 2)
    nn.utils.parametrizations.spectral_norm(policy[0])  # which each reading of `weight` changes
    unused = [*nn.LazyLinear(3).parameters(), nn.Parameter(torch.ones(2, dtype=torch.cfloat))]
    train(gym.make("CartPole-v1"), policy, torch.optim.Adam([*policy.parameters(), *unused]))
    return sum(each.sum().item() for each in policy.parameters())
alone = trained()
rlvitals.attach("job")
print(trained() == alone)

deep, outputs, held = nn.Sequential(network(4, 2), *(nn.Linear(2, 2) for _ in range(30))), [], []
for layer in deep.requires_grad_(False):
    layer.register_forward_hook(lambda *a: outputs.append(StorageWeakRef(a[2].untyped_storage())))
deep.register_forward_hook(lambda *_: held.append(sum(not x.expired() for x in outputs[-31:])))
deep.append(head := nn.Linear(2, 2))
train(Mine(), deep, torch.optim.Adam(head.parameters()))
print(max(held) < 8)
teacher = weakref.ref(unused := network(4, 2))
train(Mine(), policy := network(4, 2), torch.optim.Adam(policy.parameters()))
del unused
print(teacher() is None)

model = network(4, 2)
lent = {name: each.detach().clone().requires_grad_() for name, each in model.named_parameters()}
policy = lambda seen: torch.func.functional_call(model, lent, seen)
train(gym.make("CartPole-v1"), policy, torch.optim.Adam(lent.values()), 600)
"""


def test_odd_weights_are_not_disturbed_held_or_taken_for_frozen(attached, server):
    assert attached(ODD_WEIGHTS) == ["True"] * 3
    for run in server.get("runs")["items"]:
        assert server.get(f"runs/{run['id']}/points", name=signals.WEIGHT_NORM)["step"]
        assert not server.get(f"runs/{run['id']}/points", name=signals.POLICY_CHANGE)["step"]


SWAPPED = """
from torch.distributions import Normal
torch.__future__.set_swap_module_params_on_conversion(True)
rlvitals.attach("job")
env, policy = gym.make("Pendulum-v1"), network(3, 1)
policy.register_buffer("std", torch.ones(1)), policy.register_buffer("taken", torch.zeros(1, 1))
optimizer, seen = torch.optim.SGD(policy.parameters(), 1e-3), env.reset(seed=0)[0]
def swap():
    policy.cpu().load_state_dict({k: v.clone() for k, v in policy.state_dict().items()})
def choice():
    return Normal(policy(torch.as_tensor(seen)[None]), policy.std)
for _ in range(40):
    policy.taken.copy_(choice().sample()), swap()
    seen = env.step(policy.taken[0].numpy())[0]
    choice().log_prob(policy.taken)
    swap()
    choice().log_prob(policy.taken).backward(), optimizer.step(), swap()
    optimizer.zero_grad(set_to_none=False)
"""


def test_weights_gradients_and_buffers_can_be_swapped_at_any_moment(attached, server):
    attached(SWAPPED)

    assert len(server.points("job", signals.GRAD_NORM)[0]) == 40


# The capture is a stand-in, in which waiting for the device would be an error.
CAPTURE = """
import time
from rlvitals.probes.gradients import GradientProbe
touched, graph = [], torch.cuda.CUDAGraph
graph.capture_begin = graph.capture_end = lambda: None
rlvitals.attach("job")
env, policy = Mine(), network(4, 2)
train(env, policy, optimizer := torch.optim.SGD(policy.parameters(), 0.1))
graph.capture_begin()
drain, GradientProbe.drain = GradientProbe.drain, lambda *_: touched.append(True)
train(env, policy, optimizer, 1), time.sleep(1.5), train(env, policy, optimizer, 1)
GradientProbe.drain = drain
graph.capture_end()
train(env, policy, optimizer)
print(len(touched))
"""


def test_no_thread_touches_a_tensor_while_a_cuda_graph_is_captured(attached, server):
    assert attached(CAPTURE) == ["0"]
    assert len(server.points("job", signals.GRAD_NORM)[0]) == 80
    assert "CUDA graph" in server.of("job", "checks")["notes"][0]


LOGGED = """
import time
graph, is_capturing, touched = torch.cuda.CUDAGraph, False, []
graph.capture_begin = graph.capture_end = lambda: None
torch.cuda.is_current_stream_capturing = lambda: is_capturing
class Loss:
    device, is_cuda, numel = torch.device("cuda"), True, lambda _: 1
    detach = clone = lambda self: self
    def __float__(self):
        touched.append(is_capturing)
        return 2.0
with rlvitals.Run("job") as run:
    run.log({"loss": Loss()}), graph.capture_begin()
    is_capturing = True
    run.log({"loss": Loss()}), time.sleep(1.5)
    is_capturing = False
    graph.capture_end(), run.log({"loss": Loss()})
print(*touched)
"""


def test_a_logged_tensor_is_read_before_a_capture_begins(attached, server):
    assert attached(LOGGED) == ["False", "False"]
    assert server.points("job", "loss") == ([0, 2], [2, 2])
