"""Read an `exception` event, whose optional fields may be missing or of another type."""

from dataclasses import dataclass
from typing import Any

from rlvitals_server.explain.catalogue import explain_exception

_ADVICE = {
    "env_exception": "Fix it in the environment; the actions that led up to it are listed with "
    "the traceback. To train through it, use `rlvitals.learn(model, total_timesteps)`.",
    "worker_died": "Exit code 1 is an exception in the env, whose traceback the worker printed; "
    "`DummyVecEnv` raises it in the trainer. SIGKILL is most often the out-of-memory killer, and "
    "SIGSEGV a fault in native code. `rlvitals.learn` starts new workers and carries on.",
    "exception": "The traceback is on the run's page, and `rlvitals report` gives it with the "
    "run's history.",
}


@dataclass(frozen=True)
class Details:
    type: str
    message: str
    place: str
    phase: str
    traceback: str
    cause: str
    explanation: str | None
    advice: str
    weights_finite: bool | None
    actions: list[Any]
    env_index: int | None
    workers: list[Any]
    recording: dict[str, str]


def _typed(data: dict[str, Any], key: str, kind: type) -> Any:
    return data.get(key) if type(data.get(key)) is kind else None


def read(data: dict[str, Any]) -> Details:
    name, message, place, phase, traceback = (
        data.get(key, "") for key in ("type", "message", "place", "phase", "traceback")
    )
    workers = [worker for worker in _typed(data, "workers", list) or [] if isinstance(worker, dict)]
    cause = "worker_died" if workers else "env_exception" if phase == "env" else "exception"
    known = None if workers else explain_exception(name, message, traceback)
    recording = _typed(data, "recording", dict) or {}
    return Details(
        name,
        message,
        place,
        phase,
        traceback,
        cause=known.cause if known and known.cause != "exception" else cause,
        explanation=known.summary if known else None,
        advice=known.advice if known else _ADVICE[cause],
        weights_finite=_typed(data, "weights_finite", bool),
        actions=_typed(data, "actions", list) or [],
        env_index=_typed(data, "env_index", int),
        workers=workers,
        recording={label: str(path) for label, path in recording.items()},
    )


def worker_fate(worker: dict[str, Any]) -> str:
    """The trainer names the signal, since their numbers differ between systems."""
    killed = f", killed by {worker['signal']}" if worker.get("signal") else ""
    return f"Worker {worker.get('index')} died with exit code {worker.get('exit_code')}{killed}."


def first_line(text: str, most: int = 200) -> str:
    line = text.strip().partition("\n")[0]
    return line if len(line) <= most else f"{line[: most - 1]}…"
