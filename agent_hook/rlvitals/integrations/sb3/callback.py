"""`VitalsCallback`: monitoring for Stable-Baselines3."""

import os
import sys
import threading
import weakref
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any, SupportsIndex

from stable_baselines3.common.callbacks import BaseCallback, CallbackList, ConvertCallback

from rlvitals.guest import harmless, say_once
from rlvitals.integrations import attaching, patching
from rlvitals.integrations.sb3 import description, failure, good_state, monitor, retries, state
from rlvitals.integrations.sb3.monitor import Monitor
from rlvitals.protocol import events
from rlvitals.protocol.aliases.sb3 import SOURCE
from rlvitals.recording import crashes, identity, provenance
from rlvitals.recording.attempt import Attempt
from rlvitals.recording.buffer import frozen
from rlvitals.recording.options import Options
from rlvitals.recording.writer import Contributor

MOST_EARLY_ROWS = 1000

# So that later `learn()` calls on a model continue its run, though no name was given.
_unnamed: "weakref.WeakKeyDictionary[Any, identity.Identity]" = weakref.WeakKeyDictionary()
# The key of the named run that each model last trained in.
_keys: "weakref.WeakKeyDictionary[Any, str]" = weakref.WeakKeyDictionary()
# By the model's id. An attempt whose end was not seen is closed before the model's next begins.
_monitors: dict[int, list[Monitor]] = {}


class VitalsCallback(BaseCallback):
    """Stream a training's vital signs to an rlvitals server.

    Only the constructor raises, on a wrong argument. Only `flush` waits for the network.

    :param name: Using a name again continues that run, from any process. By default one is made
        from the algorithm and the env.
    :param url: The server. By default ``RLVITALS_URL``, or else a server on this machine.
    :param project: Names are unique within it.
    :param group: What the seeds of one setting share. By default ``RLVITALS_GROUP``. With no
        `name`, each model gets a run of its own, named after the group and its seed.
    :param tags: Words to find the run by.
    :param resume: If False, start a new run, under a suffixed name if `name` is taken.
    :param token: For a server that needs one. By default ``RLVITALS_TOKEN``.
    :param start_server: Start a local server if no URL is set and none answers.
    :param stop_on_critical: End training cleanly at a critical alert. A non-finite observation,
        reward or gradient ends it at once, server or no server, before it reaches the weights.
        On a GPU this waits for the device at every gradient step.
    :param mirror: Also record the vitals in SB3's logger, the worst value for each dump.
    :param verbose: 1 prints the run's URL and its alerts, 0 does not.
    """

    def __init__(
        self,
        name: str | None = None,
        url: str | None = None,
        *,
        project: str = identity.DEFAULT_PROJECT,
        group: str | None = None,
        tags: Iterable[str] | None = None,
        resume: bool = True,
        token: str | None = None,
        start_server: bool = True,
        stop_on_critical: bool = False,
        mirror: bool = False,
        verbose: int = 1,
    ) -> None:
        if isinstance(name, dict) and isinstance(url, dict):  # SB3 has taken it for a function
            raise TypeError("learn() was given the class: write callback=VitalsCallback()")
        super().__init__(verbose)
        self._options = Options.checked(
            name, url, project, group, tags, resume, token, start_server
        )
        self._mirror = mirror
        self._early_rows: deque[dict[str, Any]] = deque(maxlen=MOST_EARLY_ROWS)
        self._identity: identity.Identity | None = None
        self._attempt: Attempt | None = None
        self._monitor: Monitor | None = None
        self._stop_on_critical = stop_on_critical
        self._supervisor: monitor.Supervisor | None = None
        self._waits_for_a_step = False

    @property
    def url(self) -> str | None:
        """The run's page, once the server has answered."""
        return self._attempt.run_url if self._attempt else None

    @harmless
    def log(self, values: Mapping[str, Any]) -> None:
        """Record your own numbers at the model's step, also before or after `learn()`."""
        if not isinstance(values, Mapping):
            say_once("log-values", f"log() takes a dict of numbers, not {type(values).__name__}")
        elif self._attempt is None:
            self._early_rows.append({name: frozen(value) for name, value in values.items()})
        elif self._attempt.inherited:
            say_once("log-worker", "log() records nothing in an env's worker: use info_keywords")
        elif active := self._monitor:
            active.instruments.log(values)
        else:  # such as a final evaluation, which must not reopen the attempt
            writer = Contributor(self._attempt.invitation())
            writer.buffer.add_row(self._attempt.buffer.counter or 0, values)
            writer.end()

    def flush(self, timeout: float = 30) -> bool:
        """Wait until the server has stored and judged all so far. False if time ran out."""
        if self._monitor:
            self._monitor.instruments.hub.drain()
        if watch := hasattr(self, "model") and retries.watch_of(self.model):
            watch.settle()
        return self._attempt is None or self._attempt.flush(timeout)

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        """Other callbacks have it among their `locals`, and a model that is saved may hold them."""
        return (ConvertCallback, (None,)) if self._attempt else super().__reduce_ex__(protocol)

    def _identify(self, model: Any) -> identity.Identity:
        options, seed = self._options, provenance.seed_in(vars(model))
        if options.name is None:
            if model not in _unnamed or options.group not in (None, _unnamed[model].group):
                _unnamed[model] = options.identify(description.default_name(model), seed)
            return _unnamed[model]
        run = self._identity or options.identify(options.name, seed)
        self._identity = replace(run, new_training=_keys.get(model) != run.run_key)
        _keys[model] = run.run_key
        return self._identity

    def _new_attempt(self, model: Any) -> Attempt:
        options = replace(self._options, verbose=self.verbose > 0)
        self._attempt = options.open(self._identify(model), SOURCE, model.num_timesteps)
        return self._attempt

    @harmless
    def _on_training_start(self) -> None:
        watch = retries.watch_of(self.model)
        self._waits_for_a_step = bool(watch and watch.spinning)
        if not self._waits_for_a_step:
            self._begin()

    @harmless
    def _begin(self) -> None:
        model, self._waits_for_a_step = self.model, False
        with monitor.transition:
            frame = monitor.learn_frame()
            if self._attempt and self._attempt.inherited:
                self._identity = None
            for earlier in (self._monitor, *_monitors.get(id(model), ())):
                if earlier and earlier.frame is not frame:
                    earlier.abandon()
            if self._attempt:
                self._attempt.end("crashed", monitor.UNSEEN)
            if watch := retries.watch_of(model):
                watch.settle()
            attempt = self._new_attempt(model)
            options = monitor.Options(
                self._mirror, self._stop_on_critical, self._supervisor, self._on_crash
            )
            self._monitor = Monitor(model, attempt, self.locals, options)
            _monitors.setdefault(id(model), []).append(self._monitor)
            attempt.on_end.append(self._release)
            while self._early_rows:
                self.log(self._early_rows.popleft())

    def _release(self, *_: object) -> None:
        """An ended attempt must not keep the model alive."""
        ended, self._monitor = self._monitor, None
        if ended:
            _monitors[id(ended.model)].remove(ended)
            if not _monitors[id(ended.model)]:
                del _monitors[id(ended.model)]

    def _on_crash(self, model: Any, error: BaseException, took_steps: bool) -> bool:
        watch = retries.watch_of(model) or retries.RetryWatch(model, _find_recorder)
        watch.note(error, took_steps)
        return self._will_retry(error)

    def _will_retry(self, error: BaseException) -> bool:
        return bool(self._supervisor and self._supervisor.will_retry(error))

    def _record_retry(self, model: Any, error: BaseException, unrecorded: int) -> None:
        """An exception left `learn()` by a way that no monitor watches."""
        if self._monitor:
            return self._monitor.fail(error)
        if crashes.ending(error)[0] != "crashed" and not self._waits_for_a_step:
            return None  # the monitor has recorded the stop
        self.model, attempt = model, self._new_attempt(model)
        attempt.describe(description.describe(model, None))
        attempt.event(events.State("start", state.opening(model)), model.num_timesteps)
        crash = failure.describe(model, error)
        crash.recovering, crash.unrecorded = self._will_retry(error), unrecorded
        if unrecorded:
            attempt.event(events.UnrecordedCrashes(crash.type, crash.place, unrecorded))
        return attempt.fail(error, crash)

    def _on_step(self) -> bool:
        if self._waits_for_a_step:
            self._begin()
        active = self._monitor
        if active is None:
            return True
        if not active.in_rollout:  # an algorithm with a loop of its own
            active.after_env_step(self.locals)
        return not (active.brake and active.brake.reason)

    @harmless
    def _on_training_end(self) -> None:
        if self._monitor:
            self._monitor.finish()
        elif self._attempt:
            self._attempt.end()


class _Unasked(VitalsCallback):
    """For a `learn()` that was given none of ours. It has the arguments of `rlvitals.attach`."""

    # So that with `resume=False` a second `learn()` goes on with the run that the first began.
    _latest: tuple[Options, identity.Identity | None] | None = None

    def __init__(self) -> None:
        super().__init__()
        self._options = attaching.options()
        self.verbose = int(self._options.verbose)

    def _identify(self, model: Any) -> identity.Identity:
        if self._latest and self._latest[0] is self._options:
            self._identity = self._latest[1]
        run = super()._identify(model)
        _Unasked._latest = self._options, self._identity
        return run

    @harmless
    def _begin(self) -> None:
        """One of ours may have been hidden in another callback, and has then begun already."""
        frame, self._waits_for_a_step = monitor.learn_frame(), False
        if not any(each.frame is frame for each in _monitors.get(id(self.model), ())):
            super()._begin()


def with_ours(callback: Any) -> list[BaseCallback]:
    """Whatever `learn()` takes as its callback, as a list that has one of ours."""
    given = callback if isinstance(callback, list) else [callback]
    callbacks = [
        each if isinstance(each, BaseCallback) else ConvertCallback(each)
        for each in given
        if each is not None
    ]
    return callbacks if any(among(callbacks)) else [*callbacks, _Unasked()]


class Beside(CallbackList):
    """The one callback that was given, and ours. An algorithm may use attributes of its own."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "callbacks":
            raise AttributeError(name)
        return getattr(self.callbacks[0], name)

    def __setattr__(self, name: str, value: Any) -> None:
        is_ours = "callbacks" not in vars(self) or name in vars(self) or name == "model"
        (super().__setattr__ if is_ours else self.callbacks[0].__setattr__)(name, value)

    def __reduce_ex__(self, _: SupportsIndex) -> tuple[Any, ...]:
        return CallbackList, ([],), vars(self)


def among(callback: Any) -> Iterator[VitalsCallback]:
    """Ours, in whatever `learn()` takes as its callback."""
    if isinstance(callback, VitalsCallback):
        yield callback
    children = getattr(callback, "callbacks", callback)
    for child in children if isinstance(children, list) else ():
        yield from among(child)


def _find_recorder(callback: Any) -> retries.Record | None:
    """Where `learn()` is given the callback unasked, a retry may fail before it has been."""
    callbacks = with_ours(callback) if patching.is_left_to_framework else callback
    return next((ours._record_retry for ours in among(callbacks)), None)


def _forget_parents_runs() -> None:
    """Children that each go on with one model are as many trainings."""
    for table in (_unnamed, _keys, _monitors, good_state.keepers):
        table.clear()
    _Unasked._latest, monitor.transition = None, threading.RLock()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_forget_parents_runs)
