"""`rlvitals.attach`, and how an integration that nobody called begins its run."""

import sys
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path

from rlvitals.guest import say_once
from rlvitals.integrations import patching, trials, waking
from rlvitals.protocol import events, wire
from rlvitals.recording import identity, provenance
from rlvitals.recording.attempt import Attempt
from rlvitals.recording.memory import MemoryProbe
from rlvitals.recording.options import Options

_WORKERS_SCRIPTS = ("joblib/externals/loky/backend/*", "ray/_private/workers/*")

_given: Options | None = None
_given_in: str | None = None  # which trial


def attach(
    name: str | None = None,
    url: str | None = None,
    *,
    project: str = identity.DEFAULT_PROJECT,
    group: str | None = None,
    tags: Iterable[str] | None = None,
    resume: bool = True,
    token: str | None = None,
    start_server: bool = True,
    verbose: int = 1,
) -> None:
    """Monitor whatever this process goes on to train. Call it before making envs and optimisers.

    It raises only on a wrong argument. A second call gives the next training other arguments,
    which are those of `Run`. By default the name is made from the script or algorithm, and the env.
    """
    global _given, _given_in
    _given = Options.checked(name, url, project, group, tags, resume, token, start_server, verbose)
    _given_in = trials.current_name()
    waking.listen()


def options() -> Options:
    """Those of `attach`, or else the launcher's. A search's trials do not continue one another."""
    chosen = _given or Options.checked()
    if chosen.name and (trial := trials.current_name()) and trial != _given_in:
        return replace(chosen, name=_part_of(chosen.name, trial))
    return chosen


def _part_of(name: str, part: str | None) -> str:
    return (f"{name}/{part}" if part else name)[-wire.MAX_NAME_LENGTH :]


def default_name(algorithm: str | None, env: str | None) -> str:
    """Such as "ppo-CartPole-v1", after the script if there is one."""
    script = Path(getattr(sys.modules.get("__main__"), "__file__", None) or "")
    script = Path() if any(map(script.match, _WORKERS_SCRIPTS)) else script
    stem = script.parent.name if script.stem == "__main__" else script.stem
    return "-".join(filter(None, (stem or algorithm, env)))[:150] or "run"


def begin(
    config: events.Config,
    source: str,
    start_counter: int | None = None,
    *,
    stem: str | None = None,
    part: str | None = None,
    continues: bool = False,
    run: identity.Identity | None = None,
    chosen: Options | None = None,
    workers: Callable[[], Iterable[int]] = tuple,
) -> Attempt:
    """`stem` is the name if the user gave none, and with `continues` it acts as if they had.

    `part` tells apart the ranks or behaviours of one command. `workers` gives the ids of the
    processes whose memory counts too. `run` is that of an earlier attempt, to go on with.
    """
    chosen = chosen or options()
    name = _part_of(chosen.name or stem or default_name(config.algorithm, config.env), part)
    if chosen.name or continues:
        chosen = replace(chosen, name=name)
    run = run or chosen.identify(name, provenance.seed_in(config.hyperparameters))
    attempt = chosen.open(run, source, start_counter)
    memory = MemoryProbe(attempt.buffer, workers)
    attempt.describe(replace(config, memory_limit=memory.limit))
    attempt.on_tick.append(memory.sample)
    trials.end_with_trial(attempt)
    for note in patching.unknown.values():
        attempt.note(note)
        say_once(note, note)
    return attempt
