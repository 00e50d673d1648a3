"""The same logging with each tool. `peers.py` runs this, for a peer in the peers' environment.

python peer_loggers.py TOOL FOLDER URL STEPS
"""

import json
import sys
import time

import numpy as np

# Ours has rules on most of these, and they are as tame as a healthy run's.
NAMES = [
    *(f"vitals/{name}" for name in ("obs_abs_max", "reward_abs_max", "logit_gap", "grad_norm")),
    *(f"vitals/{name}" for name in ("value_max", "std_max", "entropy_share")),
    *(f"other/{number}" for number in range(12)),
    "spiky",
]
SPIKE, OF_EACH = 1000.0, 50


def rows(steps: int) -> list[dict[str, float]]:
    """Random float64, the worst case for compression. `spiky` also has spikes and NaNs."""
    random = np.random.default_rng(0)
    table = np.abs(random.normal(size=(steps, len(NAMES))))
    places = np.linspace(0, steps - 1, 2 * OF_EACH + 2)[1:-1].astype(int)
    table[places[::2], -1], table[places[1::2], -1] = SPIKE, np.nan
    return [dict(zip(NAMES, row, strict=True)) for row in table.tolist()]


def open_rlvitals(folder: str, url: str):
    from rlvitals import Run

    run = Run("bench", url, verbose=0)
    return run.log, lambda: (run.finish(), run.flush(600))


def open_trackio(folder: str, url: str):
    import trackio

    run = trackio.init("bench", "bench", embed=False, auto_log_gpu=False, auto_log_cpu=False)
    return run.log, trackio.finish


def open_tensorboard(folder: str, url: str):
    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.summary.writer.event_file_writer import EventFileWriter

    writer = EventFileWriter(f"{folder}/bench")

    def log(values: dict[str, float], step: int) -> None:
        event = Event(step=step, wall_time=time.time())  # one event a step, its most compact form
        for name, value in values.items():
            event.summary.value.add(tag=name, simple_value=value)
        writer.add_event(event)

    return log, writer.close


def main() -> None:
    tool, folder, url, steps = sys.argv[1:]
    prepared = rows(int(steps))
    log, finish = globals()[f"open_{tool}"](folder, url)
    started, clock = time.time(), time.perf_counter()
    for step, values in enumerate(prepared, 1):
        log(values, step=step)
    call_seconds = (time.perf_counter() - clock) / len(prepared)
    print("\n" + json.dumps({"started": started, "call_seconds": call_seconds}), flush=True)
    finish()


if __name__ == "__main__":
    main()
