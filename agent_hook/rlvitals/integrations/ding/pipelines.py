"""Which policy each env step belongs to, and when a training begins and ends.

Serial pipelines and task middleware share only policies and env managers, so those are what is
watched. A step is of the policy that has just chosen its actions, in the mode that chose them.
"""

import functools
import sys
import threading
import time
import weakref
from collections.abc import Callable
from typing import Any

from rlvitals.integrations.ding.trainee import Trainee
from rlvitals.integrations.taps import Taps

TESTED = "0.5"
STEPS, ENDS, EVALUATIONS = "env steps", "the end of training", "evaluations"
_MANAGERS = "ding.envs.env_manager."
# Those whose `step` takes and returns a dict. The others call these.
_STEPPERS = (
    ("base_env_manager", "BaseEnvManager"),
    ("subprocess_env_manager", "AsyncSubprocessEnvManager"),
    ("subprocess_env_manager", "SyncSubprocessEnvManager"),
    ("gym_vector_env_manager", "GymVectorEnvManager"),
    ("envpool_env_manager", "PoolEnvManager"),
)
_EVALUATORS = (
    "ding.worker.collector.base_serial_evaluator",
    "ding.framework.middleware.functional.evaluator",
)


class _Turn(threading.local):
    """Who chose the actions of this thread's next env step. None if they are random."""

    trainee: "weakref.ref[Trainee] | None" = None
    is_evaluation = False
    # Its policies may act in their collect mode, and its returns need not be the last one's.
    is_in_battle_evaluator = False
    # Of the step that is under way, or the latest
    stepping: "weakref.ref[Trainee] | None" = None
    began = 0.0


_turn = _Turn()
_taps = Taps("DI-engine", str(getattr(sys.modules["ding"], "__version__", "?")), TESTED)
_tapped: set[type] = set()
# By the id of its policy, oldest first. A trainee lives for as long as its policy's shadows do.
_trainees: "weakref.WeakValueDictionary[int, Trainee]" = weakref.WeakValueDictionary()


def adopt(policy: Any, learn: str, collect: str, evaluate: str) -> None:
    """With the names of its methods. Its modes keep these bound, so they are shadowed for good."""
    taps = _taps.fork()
    _trainees[id(policy)] = trainee = Trainee(policy, taps, lambda: list(_trainees.values()))

    def take_turn(is_evaluation: bool) -> Callable[..., None]:
        def before(*_: Any, eps: object = None, **__: Any) -> None:
            _turn.trainee = weakref.ref(trainee)
            _turn.is_evaluation = is_evaluation or _turn.is_in_battle_evaluator
            trainee.before_acting(_turn.is_evaluation, eps)

        return before

    def failed(phase: str) -> Callable[[BaseException], None]:
        return lambda error: trainee.fail(error, phase)

    taps.tap(
        policy, learn, "updates", trainee.before_update, trainee.after_update, failed("update")
    )
    taps.tap(policy, collect, STEPS, take_turn(False), trainee.after_acting, failed("rollout"))
    taps.tap(policy, evaluate, EVALUATIONS, take_turn(True), failed=failed("callback"))
    if hasattr(policy, "_state_dict_learn"):
        taps.tap(policy, "_state_dict_learn", "checkpoints", before=trainee.note_saved)


def expect_training(policy: Any) -> None:
    """An expert or an opponent may collect too, but nobody asks for its learn mode."""
    if trainee := _trainees.get(id(policy)):
        trainee.expect_training()
    for module, name in _STEPPERS:
        _tap(_MANAGERS + module, name, "step", STEPS, _before_step, _after_step, _step_failed)
    for module in _EVALUATORS:
        _tap(module, "VectorEvalMonitor", "get_episode_return", EVALUATIONS, after=_evaluated)
    battles = "ding.worker.collector.battle_interaction_serial_evaluator"
    begin, end = (functools.partial(_note_battle, is_under_way) for is_under_way in (True, False))
    _tap(battles, "BattleInteractionSerialEvaluator", "eval", EVALUATIONS, begin, end, end)
    learners = "ding.worker.learner.base_learner"
    _tap(learners, "BaseLearner", "call_hook", ENDS, after=_after_hook, failed=_fail_all)
    _tap("ding.framework.task", "Task", "run", ENDS, _before_task, _after_task, _fail_all)


def _tap(module: str, name: str, method: str, *args: Any, **kwargs: Any) -> None:
    """What has not been imported is not in use."""
    if (kind := getattr(sys.modules.get(module), name, None)) and kind not in _tapped:
        _tapped.add(kind)
        _taps.tap(kind, method, *args, **kwargs)


def _expected() -> list[Trainee]:
    return [trainee for trainee in list(_trainees.values()) if trainee.is_expected]


def _before_step(manager: Any, actions: Any) -> None:
    chooser, _turn.trainee, _turn.began = _turn.trainee, None, time.perf_counter()
    if chooser is None:  # the warm-up
        warming = [trainee for trainee in _expected() if not trainee.has_learnt]
        chooser, _turn.is_evaluation = weakref.ref(warming[-1]) if warming else None, False
    _turn.stepping = chooser
    if (trainee := chooser and chooser()) and not _turn.is_evaluation:
        trainee.before_step(manager, actions)
        _turn.began = time.perf_counter()


def _stepping() -> Trainee | None:
    return _turn.stepping() if _turn.stepping else None


def _after_step(timesteps: Any, *_: Any, **__: Any) -> None:
    if trainee := _stepping():
        trainee.after_step(timesteps, time.perf_counter() - _turn.began, _turn.is_evaluation)


def _step_failed(error: BaseException) -> None:
    if trainee := _stepping():
        trainee.fail(error, "env")


def _note_battle(is_under_way: bool, *_: Any, **__: Any) -> None:
    _turn.is_in_battle_evaluator = is_under_way


def _evaluated(returns: Any, *_: Any) -> None:
    if (trainee := _stepping()) and _turn.is_evaluation and not _turn.is_in_battle_evaluator:
        trainee.note_evaluation(returns)


def _after_hook(_: None, learner: Any, name: str) -> None:
    if name not in ("before_run", "after_run"):
        return
    if trainee := _trainees.get(id(getattr(learner.policy.forward, "__self__", None))):
        if name == "after_run":
            trainee.finish()
        elif trainee.policy._cfg.get("learn", {}).get("resume_training"):
            trainee.start_at(learner.collector_envstep)


def _before_task(task: Any, *_: Any, **__: Any) -> None:
    for trainee in _expected():
        if task.router.is_active and not task.has_role(task.role.LEARNER):
            trainee.is_expected = False
        trainee.start_at(getattr(task.ctx, "env_step", 0))


def _after_task(*_: Any, **__: Any) -> None:
    for trainee in _expected():
        trainee.finish()


def _fail_all(error: BaseException) -> None:
    for trainee in _expected():
        trainee.fail(error, "unknown")
