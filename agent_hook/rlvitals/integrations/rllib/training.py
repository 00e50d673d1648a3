"""One algorithm, from its first iteration to its end. Each restore or crash ends an attempt."""

import threading
import time
import weakref
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from rlvitals.guest import harmless
from rlvitals.integrations import attaching
from rlvitals.integrations.rllib import description, failure, layout, results, runner
from rlvitals.integrations.rllib.game import Game
from rlvitals.integrations.rllib.overrides import Method, Overrides
from rlvitals.integrations.rllib.team import Team, is_new_stack
from rlvitals.protocol import events, signals, wire
from rlvitals.protocol.aliases.tuners import Trial, tune_trial
from rlvitals.protocol.facts import Facts
from rlvitals.recording import crashes, identity
from rlvitals.recording.attempt import Attempt

PROGRESS_SECONDS = 1.0
RESTORED = "restored from a checkpoint"

_watched: "weakref.WeakSet[Any]" = weakref.WeakSet()
_running: "weakref.WeakSet[Training]" = weakref.WeakSet()
# By the digest of the weights, so that an algorithm made from them continues that run.
_savers: dict[str, "Training"] = {}
# The writing thread may end the attempt of an algorithm that has gone just as the next begins.
_transition = threading.RLock()


class Training:
    """It holds the algorithm weakly, since dropping that is what frees its workers."""

    @classmethod
    def watch(cls, algorithm: Any) -> None:
        if algorithm not in _watched:
            _watched.add(algorithm)
            cls(algorithm)

    def __init__(self, algorithm: Any) -> None:
        self._algorithm = weakref.ref(algorithm)
        self._attempt: Attempt | None = None
        self._team: Team | None = None
        self._run: identity.Identity | None = None
        self._trial: Trial | None = None
        self._facts, self._game = Facts(), Game(algorithm, None)
        self._is_training = self._has_given_up = False
        self._step = self._logged_step = 0
        self._unlogged: Mapping[str, Any] | None = None
        self._dead: list[int] = []  # env runners, as yet unreported
        # Since the pace was last sent: its step, and the time spent in training.
        self._paced_step, self._paced_seconds = 0, 0.0
        Overrides(
            algorithm,
            weakly=True,
            step=self._iterate,
            training_step=self._train_once,
            log_result=self._log_result,
            restore_env_runners=self._replace_runners,
            _evaluate_on_local_env_runner=self._evaluate_here,
            get_metadata=self._save,
            load_checkpoint=self._restore,
            _restore_all_subcomponents_from_path=self._restore,
            cleanup=self._stop,
        )
        if isinstance(algorithm.callbacks, list):  # its own, and not the config's
            algorithm.callbacks.append(_Listener(self._evaluated))

    @property
    def _live(self) -> Attempt | None:
        return self._attempt if self._attempt and not self._attempt.ended else None

    # Beginning and ending

    @harmless
    def _begin_if_due(self) -> None:
        algorithm, trial = self._algorithm(), tune_trial()
        step = _counter(algorithm)
        if trial != self._trial:
            self._end("finished")  # Tune has given its actor another trial
            self._run = None
        elif step < self._step:
            self._end("stopped", RESTORED)
        self._trial = trial
        if not (self._live or self._has_given_up):
            self._has_given_up = True
            with _transition:
                self._begin(algorithm, step)
            self._has_given_up = False

    def _begin(self, algorithm: Any, step: int) -> None:
        for other in list(_running):
            other._end_if_gone()
        self._team = team = Team(algorithm)
        state = replace(team.opening or events.Snapshot(), step=step)
        _complete(state, algorithm)
        state.envs = "continued" if self._attempt else "rebuilt"
        saver = _savers.get(state.weights.digest) if state.weights else None
        if saver and not (self._run or self._trial or saver._is_training):
            saver._end("stopped", RESTORED)
            self._run = saver._run
        config = description.describe(algorithm, team.survey, team.opening is not None)
        self._facts = config.facts or Facts()
        self._game = Game(algorithm, team.survey)
        self._attempt = attempt = attaching.begin(
            config, description.SOURCE, step, workers=lambda: team.pids, **self._naming()
        )
        _running.add(self)
        self._run = attempt.identity
        self._step = self._logged_step = self._paced_step = step
        self._paced_seconds = 0.0
        attempt.buffer.add_row(step, {})  # starts the clock
        attempt.event(events.State("start", state), step)
        attempt.on_end.append(self._before_end)
        attempt.on_tick.append(self._tick)
        attempt.spill()  # so that the server hears of the attempt from its owner first
        team.join(algorithm, attempt, step)

    def _naming(self) -> dict[str, Any]:
        options = attaching.options()
        if run := self._run:
            identity.release(run)  # of all that had this name, the next to be claimed
            chosen = replace(options, name=run.name, project=run.project, group=run.group)
            return {"chosen": replace(chosen, resume=True)}
        if not (trial := self._trial):
            return {}
        experiment = trial.experiment[: wire.MAX_NAME_LENGTH]
        return {
            "chosen": replace(options, group=options.group or experiment, resume=True),
            "stem": f"{experiment}/{trial.name}",
            "continues": True,
        }

    def _end(self, status: events.Status, reason: str = "") -> None:
        if self._attempt:
            self._attempt.end(status, reason)

    @harmless
    def _before_end(self, status: str, error: BaseException | None) -> None:
        assert self._attempt and self._team
        _running.discard(self)
        self._log()
        algorithm = self._algorithm()
        state = self._team.leave(algorithm) or events.Snapshot()
        if algorithm is not None:
            self._step = max(self._step, _counter(algorithm))
            _complete(state, algorithm)
        self._report_dead_runners()
        self._attempt.buffer.add_row(self._step, {})
        self._attempt.event(events.State("latest", replace(state, step=self._step)))

    @harmless
    def _tick(self) -> None:
        if self._attempt and not self._is_training:
            self._attempt.watchdog.pause = 0.0  # between iterations, the time is the script's
        if _transition.acquire(blocking=False):
            try:
                self._end_if_gone()
            finally:
                _transition.release()

    def _end_if_gone(self) -> None:
        if self._algorithm() is None:
            self._end("finished")

    @harmless
    def _fail(self, error: BaseException) -> None:
        if not (attempt := self._live):
            return
        crash, is_reported = failure.recall(error)
        if crash and is_reported:
            attempt.end("crashed", crash.type)
        elif crashes.ending(error)[0] == "crashed":
            attempt.fail(error, crash or failure.describe(error, "unknown"))
        else:
            attempt.fail(error)

    # The algorithm's methods

    def _iterate(self, step: Method, /, *args: Any, **kwargs: Any) -> Any:
        self._begin_if_due()
        result = self._watching(step, *args, **kwargs)
        self._progress()
        return result

    def _log_result(self, log_result: Method, /, *args: Any, **kwargs: Any) -> Any:
        # The user's callbacks may add to it.
        self._unlogged = args[0] if args else kwargs.get("result")
        outcome = self._watching(log_result, *args, **kwargs)
        self._log()
        return outcome

    def _watching(self, method: Method, /, *args: Any, **kwargs: Any) -> Any:
        self._is_training = True
        try:
            return method(*args, **kwargs)
        except BaseException as error:
            self._fail(error)
            raise
        finally:
            self._is_training = False

    def _train_once(self, training_step: Method, /, *args: Any, **kwargs: Any) -> Any:
        started = time.perf_counter()
        result = training_step(*args, **kwargs)
        self._paced_seconds += (seconds := time.perf_counter() - started)
        self._count_runners(seconds)
        if self._paced_seconds >= PROGRESS_SECONDS:
            self._progress()
        return result

    @harmless
    def _count_runners(self, seconds: float) -> None:
        """After a training step that took so long."""
        algorithm: Any = self._algorithm()
        if not (self._team and (attempt := self._live)):
            return
        self._dead += self._team.newly_dead(algorithm)
        limit = algorithm.config.sample_timeout_s
        # IMPALA and APPO wait for no runner, and theirs are always busy.
        if not limit or seconds < limit or "IMPALA" in description.lineage(algorithm):
            return
        for number in self._team.silent(algorithm):
            text = f"Env runner {number} has not answered within sample_timeout_s ({limit:g} s)"
            place = f"env runner {number}"
            crash = events.Crash("RunnerTimeout", text, place=place, phase="env", survived=True)
            attempt.event(crash, self._step)

    def _report_dead_runners(self) -> None:
        """Not before the counter has passed them, so that what they died of comes first."""
        dead, self._dead = self._dead, []
        if dead and self._attempt:
            crash = events.Crash("WorkerDied", "RLlib lost an env runner.", phase="env")
            crash.workers, crash.survived = [*map(events.DeadWorker, dead)], True
            self._attempt.event(crash, self._step)

    def _replace_runners(self, restore: Method, /, *args: Any, **kwargs: Any) -> Any:
        restored = restore(*args, **kwargs)
        if restored:
            self._invite_again(restored, [*args, *kwargs.values()])
        return restored

    @harmless
    def _invite_again(self, restored: list[int], arguments: list[Any]) -> None:
        algorithm: Any = self._algorithm()
        if (attempt := self._live) and self._team and algorithm.env_runner_group in arguments:
            self._team.join_runners(algorithm, attempt, _counter(algorithm), restored)

    def _evaluate_here(self, evaluate: Method, /, *args: Any, **kwargs: Any) -> Any:
        runner.evaluation.is_running = True
        try:
            return evaluate(*args, **kwargs)
        finally:
            runner.evaluation.is_running = False

    def _save(self, get_metadata: Method, /, *args: Any, **kwargs: Any) -> Any:
        self._note_saved()
        return get_metadata(*args, **kwargs)

    @harmless
    def _note_saved(self) -> None:
        attempt = self._live
        state = self._team.state(self._algorithm()) if attempt and self._team else None
        if attempt and state and state.weights:
            _savers[state.weights.digest] = self
            attempt.event(events.Saved(state.weights.digest), self._step)
            attempt.event(events.State("latest", state), self._step)

    def _restore(self, restore: Method, /, *args: Any, **kwargs: Any) -> Any:
        if kwargs.get("component") is None:  # one policy, as in self-play, is no restart
            self._end("stopped", RESTORED)
        return restore(*args, **kwargs)

    def _stop(self, cleanup: Method, /, *args: Any, **kwargs: Any) -> Any:
        self._end("finished")
        return cleanup(*args, **kwargs)

    # Its numbers

    @harmless
    def _progress(self) -> None:
        if (step := _counter(self._algorithm())) > self._step:
            self._step = step
            self._report_dead_runners()
        steps, seconds = self._step - self._paced_step, self._paced_seconds
        if (attempt := self._live) and steps > 0 and seconds >= PROGRESS_SECONDS:
            attempt.buffer.add_row(self._step, {signals.STEPS_PER_SECOND: steps / seconds})
            self._paced_step, self._paced_seconds = self._step, 0.0

    @harmless
    def _log(self) -> None:
        result, self._unlogged, algorithm = self._unlogged, None, self._algorithm()
        # An iteration without steps has nothing new to say, and must not hide a stall.
        if not (result and algorithm and self._attempt and self._team):
            return
        if self._step == self._logged_step:
            return
        self._logged_step = self._step
        # The new stack repeats its last evaluation in every result.
        left_out = {"evaluation"} if is_new_stack(algorithm) else set()
        if not getattr(algorithm.config, "use_kl_loss", True):
            left_out.add("mean_kl_loss")  # which is then 0, and no measurement
        row = results.row_of(result, left_out, self._team.opening is not None)
        if not self._facts.plays_itself and self._game.is_self_play(algorithm, result):
            self._facts.plays_itself = True
            self._attempt.event(events.Config(facts=self._facts), self._step)
        self._attempt.buffer.add_row(self._step, self._game.set_apart(algorithm, row))
        state = events.Snapshot(step=self._step)
        _complete(state, algorithm)
        self._attempt.event(events.State("latest", state), self._step)

    @harmless
    def _evaluated(self, metrics: Mapping[str, Any]) -> None:
        if attempt := self._live:
            self._progress()
            row = results.row_of({"evaluation": metrics}, set(), False)
            attempt.buffer.add_row(self._step, self._game.set_apart(self._algorithm(), row))


class _Listener:
    """Among an algorithm's callbacks, the one way to hear of a call of `evaluate`."""

    def __init__(self, evaluated: Method) -> None:
        self._evaluated = evaluated

    def on_evaluate_end(self, *, evaluation_metrics: Mapping[str, Any], **_: Any) -> None:
        self._evaluated(evaluation_metrics)

    def __getattr__(self, name: str) -> Method:
        if not name.startswith("on_"):
            raise AttributeError(name)
        return lambda *_, **__: None


def _counter(algorithm: Any) -> int:
    if algorithm.env_runner_group is None:
        return int(algorithm.iteration)
    if not is_new_stack(algorithm):
        return int(algorithm._counters.get("num_env_steps_sampled", 0))
    return int(algorithm.metrics.peek(("env_runners", "num_env_steps_sampled_lifetime"), default=0))


def _complete(state: events.Snapshot, algorithm: Any) -> None:
    """With what the algorithm holds itself, and its learner does not."""
    count = getattr(getattr(algorithm, "local_replay_buffer", None), "get_num_timesteps", None)
    state.replay_buffer = int(count()) if count else None
    state.vec_normalize = _normaliser(algorithm)


def _normaliser(algorithm: Any) -> events.NormaliserState | None:
    pipeline = getattr(algorithm, "env_to_module_connector", None)
    if pipeline is None:
        pipeline = getattr(getattr(algorithm, "env_runner", None), "_env_to_module", None)
    for connector in getattr(pipeline, "connectors", ()):
        if hasattr(connector, "_filters"):
            filters = (connector._filters or {}).values()
            nests = tuple(getattr(each, "running_stats", ()) for each in filters)
            counts = [getattr(leaf, "num_pushes", 0) for _, leaf in layout.leaves(nests)]
            return events.NormaliserState(int(max(counts, default=0)))
    return None
