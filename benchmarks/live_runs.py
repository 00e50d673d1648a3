"""Many live runs on one server: does it keep up, and how soon does each alert reach a webhook?

    python benchmarks/live_runs.py [--runs 100] [--seconds 30] [--db sqlite postgres] [--fault huge]
                                   [--failing 10]

Each run makes 1,000 steps a second of what the callback records for MaskablePPO, in the same
series, blocks and events. It sends them as a trainer does: a batch every 0.8 s, at the pace that
the server asks for, and all that is waiting in one request. At a random moment each meets a fault,
and the delay is from that moment to the webhook. A NaN and a `huge` observation are surprises,
which a trainer sends at once. A `quiet` fault is none, and waits for its turn like any other data.
The load comes from this process, on the same cores as the server.
"""

import argparse
import contextlib
import sys
import tempfile
import threading
import time
from pathlib import Path

import numpy as np
import psutil

from rlvitals.probes.hub import DRAIN_SECONDS
from rlvitals.protocol import events, wire
from rlvitals.protocol import signals as s
from rlvitals.transport.client import Client, Unavailable

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from corpus.harness import Receiver
from support.postgres import Cluster
from support.servers import LiveServer
from support.trainers import FakeTrainer

STEPS = round(1000 * DRAIN_SECONDS)
# Each block's names. Those in NOISY have random values, those in LEVELS a constant, the rest 0.
EACH_STEP = (
    (
        s.OBS_MIN,
        s.OBS_MAX,
        s.OBS_ABS_MAX,
        s.REWARD_MIN,
        s.REWARD_MAX,
        s.REWARD_ABS_MAX,
        s.NONFINITE_OBS,
        s.NONFINITE_REWARD,
    ),
    (
        s.MASK_SPARSITY,
        s.LEGAL_ACTIONS_MIN,
        s.NONFINITE_LOGITS,
        s.LOGIT_MIN,
        s.LOGIT_MAX,
        s.LOGIT_GAP,
    ),
    (s.ENTROPY_SHARE,),
    (s.VALUE_MIN, s.VALUE_MAX),
)
EACH_GRADIENT = (
    (s.LOG_RATIO_MAX,),
    (s.GRAD_NORM,),
    (s.NONFINITE_GRAD, s.NONFINITE_WEIGHTS),
)
EACH_EPISODE = ((s.EPISODE_RETURN, s.EPISODE_LENGTH, s.EPISODE_ENV),)
EACH_PERIOD = (
    (s.OBS_CHANGES, s.EPISODE_AGE, s.OLDEST_ENV, s.STILL_STEPS, s.STILL_ENV, s.STILL_REWARD_GAIN),
    (s.TRUNCATED_SHARE,),
    (s.START_CHANGES,),
)
EACH_BATCH = (
    (s.OBS_LARGEST_FEATURE,),
    (s.HIDDEN_ABS_MAX, s.HIDDEN_INACTIVE),
    (s.LEARNING_RATE,),
    (s.WEIGHT_NORM,),
    (s.WALL_TIME,),
)
EACH_UPDATE = (
    (s.MEMORY,),
    (s.STEPS_PER_SECOND,),
    (s.FEATURE_ABS_MAX, s.FEATURE_SPREAD),
    (s.FIRST_LOG_RATIO, s.POLICY_ROUNDING),
    (s.POLICY_CHANGE, s.POLICY_TRAINABLE, s.POLICY_OPTIMISED),
    (s.POLICY_DISTANCE,),
    (s.ENV_SECONDS, s.UPDATE_SECONDS, s.CALLBACK_SECONDS, s.OTHER_SECONDS),
    (
        s.REWARD_MEAN,
        s.LENGTH_MEAN,
        s.EPISODE_WINDOW,
        "time/iterations",
        "time/fps",
        "time/time_elapsed",
        "time/total_timesteps",
    ),
    (
        s.APPROX_KL,
        s.CLIP_FRACTION,
        s.VALUE_LOSS,
        s.TOTAL_LOSS,
        s.EXPLAINED_VARIANCE,
        s.LOGGED_LEARNING_RATE,
        s.NEGATIVE_ENTROPY,
        "train/policy_gradient_loss",
        "train/n_updates",
        "train/clip_range",
    ),
)
UPDATE_STEPS = 2048
NOISY = {
    s.OBS_MIN,
    s.OBS_MAX,
    s.OBS_ABS_MAX,
    s.LOGIT_MIN,
    s.LOGIT_MAX,
    s.LOGIT_GAP,
    s.ENTROPY_SHARE,
}
NOISY |= {s.VALUE_MIN, s.VALUE_MAX, s.GRAD_NORM, s.WEIGHT_NORM, s.LOG_RATIO_MAX, s.EPISODE_RETURN}
COARSE = {s.REWARD_MIN, s.REWARD_MAX, s.REWARD_ABS_MAX, s.MASK_SPARSITY, s.LEGAL_ACTIONS_MIN}
COARSE |= {s.EPISODE_LENGTH}
LEVELS = {name: 0.01 for names in EACH_UPDATE for name in names}
LEVELS |= dict.fromkeys((s.OBS_CHANGES, s.START_CHANGES, s.POLICY_TRAINABLE, s.POLICY_OPTIMISED), 1)
LEVELS |= {s.FEATURE_ABS_MAX: 1, s.FEATURE_SPREAD: 0.3, s.LEARNING_RATE: 3e-4, s.FIRST_LOG_RATIO: 0}
# The series that shows each fault, and its value.
FAULTS = {
    "nan": (s.NONFINITE_OBS, 1.0),
    "huge": (s.OBS_ABS_MAX, 1e20),
    "quiet": (s.LEGAL_ACTIONS_MIN, 0.0),
}


def template(random, shapes, every: int) -> list[wire.Block]:
    """Blocks of one batch, with steps from 1."""
    steps = np.arange(every, STEPS + 1, every)

    def column(name):
        if name in NOISY:
            return random.random(len(steps), np.float32).astype(float)
        if name in COARSE:
            return random.integers(1, 5, len(steps)).astype(float)
        return np.full(len(steps), float(LEVELS.get(name, 0)))

    return [wire.Block(steps, {name: column(name) for name in names}) for names in shapes]


class Trainer(threading.Thread):
    def __init__(self, server, number: int, begin: float, seconds: float, fault: str) -> None:
        super().__init__(name=f"run-{number}")
        random = np.random.default_rng(number)
        cadences = [(EACH_STEP, 1), (EACH_GRADIENT, 6), (EACH_EPISODE, 50), (EACH_PERIOD, 200)]
        cadences.append((EACH_BATCH, STEPS))
        self.blocks = [block for cadence in cadences for block in template(random, *cadence)]
        self.update = template(random, EACH_UPDATE, STEPS)
        self.client, self.fault = Client(server.url, None), FAULTS[fault]
        self.attempt = FakeTrainer(server, self.name, source="sb3").attempt
        self.begin, self.batches = begin + random.random(), int(seconds / DRAIN_SECONDS)
        self.fault_at = self.begin + random.uniform(0.2, 0.9) * seconds
        self.points = self.requests = 0

    def record(self, seq: int) -> bytes:
        now, updates = time.time(), (seq + 1) * STEPS % UPDATE_STEPS < STEPS
        blocks = [wire.Block(block.steps + seq * STEPS, block.columns) for block in self.blocks]
        blocks[-1].columns, told = {s.WALL_TIME: np.array([now])}, []
        if updates:
            blocks += [wire.Block(blocks[-1].steps, block.columns) for block in self.update]
            weights = events.Weights(digest=f"{self.name}-{seq}", updates=64 * seq, finite=True)
            told = [
                events.on_wire(events.State("latest", events.Snapshot(weights=weights)), None, now)
            ]
        if seq == int((self.fault_at - self.begin) / DRAIN_SECONDS):
            name, value = self.fault
            block = next(block for block in blocks if name in block.columns)
            block.columns = {**block.columns, name: np.r_[value, block.columns[name][1:]]}
        header = {"attempt": self.attempt, "seq": seq, "time": now, "events": told}
        batch = wire.Batch(header, wire.side_by_side(blocks))
        self.points += batch.points
        return wire.encode(batch)

    def run(self) -> None:
        made, waiting = 0, []
        while made < self.batches:
            time.sleep(max(0, self.begin + (made + 1) * DRAIN_SECONDS - time.monotonic()))
            due = min(self.batches, int((time.monotonic() - self.begin) / DRAIN_SECONDS))
            records = [self.record(seq) for seq in range(made, due)]
            made, waiting = max(made, due), waiting + records
            if records and (self.client.pace.is_due(records) or made == self.batches):
                self.deliver(waiting)
                waiting = []

    def deliver(self, records: list[bytes]) -> None:
        is_urgent = self.client.pace.begin_sending()
        self.client.waits_for_judging = lambda: is_urgent
        while True:
            self.requests += 1
            with contextlib.suppress(Unavailable):
                self.client.ingest(records)
                return
            time.sleep(0.25)


def measure(server: LiveServer, runs: int, failing: int, seconds: float, fault: str) -> str:
    receiver, process = Receiver(), psutil.Process(server.process.pid)
    server.http.post("/api/v1/webhooks", json={"url": receiver.url, "format": "generic"})
    begin, cpu_before = time.monotonic() + 1, sum(process.cpu_times()[:2])
    trainers = [Trainer(server, number, begin, seconds, fault) for number in range(runs)]
    for trainer in trainers[failing:]:
        trainer.fault_at = begin + 2 * seconds
    for trainer in trainers:
        trainer.start()
    for trainer in trainers:
        trainer.join()
    took = time.monotonic() - begin
    cpu, memory = sum(process.cpu_times()[:2]) - cpu_before, process.memory_info().rss
    deadline = time.monotonic() + 60
    while time.monotonic() < deadline and not all(
        receiver.fired(t.name) for t in trainers[:failing]
    ):
        time.sleep(0.5)
    delays = [at - t.fault_at for t in trainers for at in receiver.fired(t.name)[:1]]
    sent = sum(trainer.points for trainer in trainers)
    stored = sum(row["points"] for t in trainers for row in server.items(t.name, "series-names"))
    return (
        f"{stored:,} of {sent:,} points stored in {took:.1f} s; {len(delays)} of {failing} alerts, "
        f"after {np.median(delays):.2f} s (median) and {max(delays):.2f} s (worst); the server "
        f"used {cpu / took:.0%} of a core ({cpu / runs / seconds * 1000:.1f} ms for each second of "
        f"a run) and {memory / 1e6:.0f} MB, for {sum(t.requests for t in trainers):,} requests"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=100)
    parser.add_argument("--failing", type=int, help="the runs that meet a fault; by default all")
    parser.add_argument("--seconds", type=float, default=30)
    parser.add_argument("--db", nargs="+", default=["sqlite", "postgres"])
    parser.add_argument("--fault", choices=FAULTS, default="nan")
    args = parser.parse_args()
    for kind in args.db:
        with contextlib.ExitStack() as stack:
            home, options = Path(stack.enter_context(tempfile.TemporaryDirectory())), []
            if kind == "postgres":
                options = ["--db", stack.enter_context(Cluster(durable=True)).new_database()]
            server = stack.enter_context(LiveServer(home, *options))
            found = measure(server, args.runs, args.failing or args.runs, args.seconds, args.fault)
            print(f"{kind}: {found}", flush=True)


if __name__ == "__main__":
    main()
