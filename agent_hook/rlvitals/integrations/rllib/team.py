"""The env runners and the learner of one attempt, as its owner sees them."""

import platform
from collections.abc import Collection
from typing import Any
from urllib.parse import urlsplit

from rlvitals import settings
from rlvitals.guest import say_once
from rlvitals.integrations.rllib import learner, post, runner
from rlvitals.integrations.rllib.description import lineage
from rlvitals.integrations.rllib.errands import Failed, ask, is_remote, ping
from rlvitals.protocol import events
from rlvitals.recording.attempt import Attempt

# A worker that is asked has often only just begun to import PyTorch.
JOIN_SECONDS = 120.0
LEAVE_SECONDS, PING_SECONDS = 5.0, 1.0
_IN_RUNNERS = "observations, rewards, actions, logits, σ and single episodes"
_IN_LEARNER = "gradients, weights and values"


def is_new_stack(algorithm: Any) -> bool:
    return bool(getattr(algorithm.config, "enable_env_runner_and_connector_v2", False))


def _healthy(manager: Any, among: Collection[int] | None = None) -> list[Any]:
    actors = manager.actors()
    return [actors[key] for key in manager.healthy_actor_ids() if among is None or key in among]


def _runners(algorithm: Any, among: Collection[int] | None = None) -> list[Any]:
    """Those of evaluation are another group."""
    group = algorithm.env_runner_group
    if group.num_remote_env_runners():
        return _healthy(group._worker_manager, among)
    return [group.local_env_runner]


def _healthy_runners(algorithm: Any) -> set[int]:
    return set(algorithm.env_runner_group.healthy_worker_ids())


def _first_learner(algorithm: Any) -> list[Any]:
    group = algorithm.learner_group
    return [group._learner] if group.is_local else _healthy(group._worker_manager)[:1]


class Team:
    """It holds no remote worker, since Ray keeps those for as long as anything does."""

    def __init__(self, algorithm: Any) -> None:
        self.survey: runner.Survey | None = None
        self.opening: events.Snapshot | None = None
        self.pids: list[int] = []  # of the workers on this machine
        self._here: list[Any] = []
        self._healthy: set[int] = set()
        self._unsaid: list[str] = []
        self._said: set[str] = set()
        if not is_new_stack(algorithm):
            self._lack(f"{_IN_RUNNERS}, {_IN_LEARNER}", "this is RLlib's old API stack")
        elif algorithm.env_runner_group is None:
            self._lack(f"{_IN_RUNNERS}, {_IN_LEARNER}", "the algorithm has no env runners")
        else:
            self.survey = self._first(_IN_RUNNERS, _runners, algorithm, runner.survey)
            self.opening = self._first(_IN_LEARNER, _first_learner, algorithm, learner.opening)

    def _first(self, what: str, find: Any, algorithm: Any, question: Any) -> Any:
        try:
            (answer,) = ask(find(algorithm)[:1], JOIN_SECONDS, question) or [None]
        except AttributeError as error:
            answer = Failed(f"{type(error).__name__}: {error}")
        if answer is None or isinstance(answer, Failed):
            self._lack(what, _reason(answer))
            return None
        return answer

    def _lack(self, what: str, reason: str) -> None:
        self._unsaid.append(f"{what[0].upper()}{what[1:]} are not measured: {reason}.")

    def join(self, algorithm: Any, attempt: Attempt, step: int) -> None:
        if self.opening:
            has_ratios = "PPO" in lineage(algorithm)
            workers = _first_learner(algorithm)
            self._invite(_IN_LEARNER, workers, attempt, learner.join, step, has_ratios)
        self.join_runners(algorithm, attempt, step)

    def join_runners(
        self, algorithm: Any, attempt: Attempt, step: int, among: Collection[int] | None = None
    ) -> None:
        if self.survey:
            self._healthy |= _healthy_runners(algorithm)
            workers = _runners(algorithm, among)
            self._invite(_IN_RUNNERS, workers, attempt, runner.join, step, self.survey.layouts)
        for text in dict.fromkeys(self._unsaid):
            if text not in self._said:
                attempt.note(text)
                say_once(text, text)
        self._said.update(self._unsaid)

    def newly_dead(self, algorithm: Any) -> list[int]:
        """The env runners that RLlib has given up since the last call."""
        before = self._healthy
        self._healthy = before and _healthy_runners(algorithm)
        return sorted(before - self._healthy)

    def silent(self, algorithm: Any) -> list[int]:
        """Env runners that are still at work. RLlib waits for them anew in every training step."""
        group = algorithm.env_runner_group
        numbers = sorted(self._healthy) if self._healthy and group.num_remote_env_runners() else []
        workers = [group._worker_manager.actors()[number] for number in numbers]
        answers = ask(workers, PING_SECONDS, ping)
        return [number for number, answer in zip(numbers, answers, strict=True) if answer is None]

    def _invite(self, what: str, workers: list[Any], attempt: Attempt, *errand: Any) -> None:
        join, *arguments = errand
        invitation, are_remote = attempt.invitation(), any(map(is_remote, workers))
        self._here += [] if are_remote else workers
        host = urlsplit(invitation.destination.server).hostname or ""
        for answer in ask(
            workers, JOIN_SECONDS, join, invitation if are_remote else attempt, *arguments
        ):
            if isinstance(answer, Failed):
                self._lack(f"in some workers, {what}", _reason(answer))
            elif answer:
                for each, reason in answer.unmeasured.items():
                    self._lack(each, reason)
                if answer.host == platform.node():
                    self.pids += [answer.pid] if are_remote else []
                elif settings.is_loopback(host):
                    self._lack(
                        f"on other machines, {what}",
                        "RLVITALS_URL must be an address at which they can reach the server",
                    )

    def state(self, algorithm: Any) -> events.Snapshot | None:
        workers = _first_learner(algorithm) if self.opening else []
        return _snapshot_among(ask(workers, LEAVE_SECONDS, learner.snapshot))

    def leave(self, algorithm: Any) -> events.Snapshot | None:
        """Gives the learner's last state. `algorithm` is None once it has gone."""
        workers = _runners(algorithm) if algorithm and self.survey else []
        workers += _first_learner(algorithm) if algorithm and self.opening else []
        here, self._here = self._here, []
        answers = ask(here, LEAVE_SECONDS, post.leave)
        answers += ask([*filter(is_remote, workers)], LEAVE_SECONDS, post.leave)
        return _snapshot_among(answers)


def _snapshot_among(answers: list[Any]) -> events.Snapshot | None:
    return next((answer for answer in answers if isinstance(answer, events.Snapshot)), None)


def _reason(answer: Failed | None) -> str:
    if answer is None:
        return "the worker did not answer"
    if "No module named 'rlvitals" in answer.reason:
        return "this rlvitals is not installed where the worker runs"
    return f"rlvitals does not know its way around this worker ({answer.reason[:200]})"
