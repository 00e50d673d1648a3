"""What only a real GPU can show. Each training is in a process of its own."""

import json
import sys

import pytest

from rlvitals.protocol import signals
from support import gpu_loop
from support.scripts import call
from support.servers import RLVITALS
from support.trainings import alarms, alert, events, values

STEPS = 12 * gpu_loop.ROLLOUT
LAUNCHER = [*RLVITALS, "run", "--name", "job", "--"]
SIMULATOR = "--env-id simulator --num-envs 512"


@pytest.fixture
def python(server, tmp_path):
    def run(*arguments, launcher=LAUNCHER, code=0):
        done = call(server, tmp_path, *launcher, sys.executable, *arguments)
        assert done.returncode == code, done.stderr[-3000:]
        return done.stderr if code else json.loads(done.stdout)

    return run


@pytest.fixture
def loop(python):
    return lambda flags, **options: python("-m", gpu_loop.__name__, *flags.split(), **options)


def compare(run, *arguments):
    watched, alone = run(*arguments), run(*arguments, launcher=[])
    assert watched["checksum"] == alone["checksum"]
    assert watched["megabytes"] - alone["megabytes"] < 100
    return watched, watched["waits"] - alone["waits"]


@pytest.mark.parametrize(
    "flags",
    [
        "--ways compiled",
        "--ways checked",
        "--ways float16",
        "--ways float16,fused",
        "--ways bfloat16 --env-id Pendulum-v1",
        "--ways tf32 --env-id Pendulum-v1 --log-std -3 --num-envs 1 --learning-rate 1e-6",
        "--ways graphed --minibatches 32",
        "--ways stream",
        "--width 8192 --learning-rate 1e-6",
    ],
)
def test_a_loop_is_measured_and_trains_as_it_would_alone(loop, server, flags):
    compare(loop, flags)
    assert not alarms(server, "job")
    assert len(values(server, "job", signals.GRAD_NORM)) > 36
    output = signals.STD_MIN if "Pendulum" in flags else signals.LOGIT_MAX
    assert len(outputs := values(server, "job", output)) == STEPS
    # Which it would not be if a graph's replay wrote over those that are held.
    assert output == signals.STD_MIN or len(set(outputs)) > STEPS / 2


def test_a_captured_policy_and_update_leave_the_envs_readings(loop, server):
    compare(loop, "--ways graph --env-id Pendulum-v1")
    assert not alarms(server, "job")
    assert len(values(server, "job", signals.OBS_ABS_MAX)) == STEPS
    assert "CUDA graph" in server.of("job", "checks")["notes"][0]


def test_a_simulator_on_the_device_is_measured_without_a_wait_for_each_step(loop, server):
    figures, waits = compare(loop, f"{SIMULATOR} --updates 60")
    assert waits < 60 * gpu_loop.ROLLOUT / 2
    assert not alarms(server, "job")
    assert len(values(server, "job", signals.OBS_ABS_MAX)) == 60 * gpu_loop.ROLLOUT
    returns = values(server, "job", signals.EPISODE_RETURN)
    assert sum(returns) == pytest.approx(figures["returns"], rel=0.01)


def test_a_simulators_nan_is_placed(loop, server):
    loop(f"{SIMULATOR} --fault nan --ways checked", code=1)
    found = alert(server, "job", "nonfinite_observation")
    assert found["step"] == 512 * gpu_loop.FAULT_STEP
    assert "[30] is NaN in env 7" in found["summary"]


def test_an_outlier_that_spoils_a_normalising_layer_is_placed(loop, server):
    compare(loop, f"{SIMULATOR} --fault outlier --ways normalised")
    found = alert(server, "job", "normaliser_leap")
    assert "obs[30]" in found["title"]
    assert found["since_step"] < 512 * gpu_loop.FAULT_STEP <= found["step"]


@pytest.mark.parametrize(("width", "counted"), [(64, "values are"), (2048, "tensors are")])
def test_a_bad_gradient_is_traced_to_its_network(loop, server, width, counted):
    loop(f"--fault gradient --env-id Pendulum-v1 --width {width} --learning-rate 1e-5")
    found = alert(server, "job", "nonfinite_gradient")
    assert found["step"] == 7 * gpu_loop.ROLLOUT * 4
    assert counted in found["summary"] and "critic.0.weight" in found["summary"]


def test_a_full_device_is_named_and_is_no_fault_of_ours(loop, server):
    loop("--fault memory", code=1)
    assert server.run("job")["verdict"] == "The GPU ran out of memory"


OWN_LOOP = """
import torch
from rlvitals import Run
from support.gpu_loop import Captured, network
policy, seen = network(4, 16, 2).cuda(), torch.randn(8, 4, device="cuda")
optimizer = torch.optim.Adam(policy.parameters(), capturable=True)
def update(seen):
    run.logits(logits := policy(seen))
    optimizer.zero_grad(), logits.square().mean().backward(), optimizer.step()
    return []
update = Captured(update)
with Run("job") as run:
    run.watch(policy, optimizer)
    for step in range(1, 51):
        run.inputs(seen.fill_(step), seen[:, 0], step)
        update(seen)
print(0)
"""


def test_a_run_takes_inputs_from_the_device_and_lets_a_graph_be_captured(python, server):
    python("-c", OWN_LOOP, launcher=[])
    assert values(server, "job", signals.OBS_MAX) == [*range(1, 51)]
    assert len(values(server, "job", signals.GRAD_NORM)) == 3


SB3 = """
import json, sys, zlib, numpy as np, torch
from support.gpu_loop import counting_waits
from support.models import *
algorithm, way = sys.argv[1:]
torch.backends.cudnn.deterministic = True
torch.distributions.Distribution.set_default_validate_args(way != "nan")
def edit(env, seen, reward):
    return seen * np.float32("nan") if way == "nan" and env.total == 150 else seen, reward
spaces = BOX if algorithm == "SAC" else DISCRETE, IMAGE if way == "images" else VECTOR
model = tiny(algorithm, noise_envs(*spaces, edit), device="cpu" if way == "cpu" else "cuda")
if way == "compiled":
    model.policy = torch.compile(model.policy, mode="reduce-overhead")
if way == "cpu":
    model.learn(64), print(json.dumps(torch.cuda.is_initialized())), sys.exit()
with counting_waits() as waits:
    model.learn(512)
weights = b"".join(each.detach().cpu().numpy().tobytes() for each in model.policy.parameters())
megabytes = torch.cuda.max_memory_allocated() >> 20
print(json.dumps({"checksum": zlib.crc32(weights), "megabytes": megabytes, "waits": len(waits)}))
"""


@pytest.mark.parametrize(
    ("algorithm", "way"),
    [("PPO", "compiled"), ("PPO", "images")]
    + [(each, "") for each in ("MaskablePPO", "RecurrentPPO", "SAC", "DQN")],
)
def test_a_model_trains_as_it_would_alone(python, server, algorithm, way):
    compare(python, "-c", SB3, algorithm, way)
    assert server.run("job")["status"] == "finished"
    assert not alarms(server, "job")


def test_a_training_on_the_cpu_leaves_the_gpu_alone(python):
    assert python("-c", SB3, "PPO", "cpu") == python("-c", SB3, "PPO", "cpu", launcher=[])


def test_the_cause_outlives_a_failed_assertion_on_the_device(python, server):
    assert "device-side assert" in python("-c", SB3, "PPO", "nan", code=1)
    assert server.run("job")["verdict"] == "The env returned a non-finite observation"
    (crash,) = events(server, "job", "exception")
    assert crash["phase"] == "rollout"
