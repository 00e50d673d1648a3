"""A policy, from when it is made. It has a run only once it collects or learns in a training."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np

from rlvitals.guest import harmless
from rlvitals.integrations.ding import description
from rlvitals.integrations.ding.training import Training
from rlvitals.integrations.taps import Taps
from rlvitals.protocol import signals


class Trainee:
    def __init__(self, policy: Any, taps: Taps, everyone: Callable[[], list["Trainee"]]) -> None:
        self.policy, self._everyone = policy, everyone
        self._taps = taps
        self.is_expected = self.has_learnt = False
        self._training: Training | None = None
        self._step, self._part = 0, ""
        self._expected_at = self._active_at = 0.0
        self._first_evaluation: dict[str, float] = {}

    @property
    def live(self) -> Training | None:
        training = self._training
        return training if training and not training.watch.attempt.ended else None

    def expect_training(self) -> None:
        if not self.is_expected and not getattr(self.policy, "_rank", 0):
            self.is_expected, self._expected_at = True, time.monotonic()

    def start_at(self, step: int) -> None:
        if not self.live:
            self._step, self._training = int(step), None

    def _active(self, manager: Any = None) -> Training | None:
        """`manager` has its envs. With none, its steps are updates."""
        self._active_at = time.monotonic()
        if self.is_expected and not self.live:
            self.is_expected = False  # so that a fault of ours is not repeated at every step
            self._begin(manager)
        return self.live

    @harmless
    def _begin(self, manager: Any) -> None:
        if description.is_only_collecting():
            return
        others = [other for other in self._everyone() if other.live]
        for other in others:  # a loop of the user's own never says that it has ended
            if 0 < other._active_at < self._expected_at:
                other.finish()
        if self._training:
            self._step = self._training.step
        elif beside := sum(1 for other in others if other.live):
            self._part = f"policy{beside + 1}"
        self._training = Training(self.policy, manager, self._step, self._part, self._taps.fork())
        self._training.watch.log(self._first_evaluation)
        self.is_expected, self._first_evaluation = True, {}

    def before_acting(self, is_evaluation: bool, epsilon: object) -> None:
        if training := self.live:
            training.before_acting(is_evaluation, epsilon)

    def after_acting(self, *_: Any, **__: Any) -> None:
        if training := self.live:
            training.after_acting()

    def before_step(self, manager: Any, actions: Any) -> None:
        if training := self._active(manager):
            training.before_step(manager, actions)

    def after_step(self, timesteps: Any, seconds: float, is_evaluation: bool) -> None:
        if training := self.live:
            training.after_step(timesteps, seconds, is_evaluation)

    def before_update(self, *_: Any, **__: Any) -> None:
        self.has_learnt = True
        if self._training and not self.live:  # it is trained on after its end
            self.expect_training()
        if training := self._active(self._training and self._training.manager):
            training.before_update()

    def after_update(self, logged: Any, *_: Any, **__: Any) -> None:
        if training := self.live:
            training.after_update(logged)

    def note_evaluation(self, returns: Any) -> None:
        mean = {signals.EVAL_REWARD_MEAN: float(np.mean([float(each) for each in returns]))}
        if training := self.live:
            training.watch.log(mean)
        else:
            self._first_evaluation = mean

    def note_saved(self) -> None:
        if training := self.live:
            training.watch.note_saved()

    def fail(self, error: BaseException, phase: str) -> None:
        if training := self._active() if phase == "rollout" else self.live:
            training.fail(error, phase)

    def finish(self) -> None:
        self.is_expected = False
        if training := self.live:
            training.watch.attempt.end()
