"""A training that is one trial of a search for hyperparameters."""

from typing import Any

from rlvitals.guest import harmless
from rlvitals.protocol.aliases.tuners import trial_number, tune_trainable, tune_trial
from rlvitals.recording.attempt import Attempt
from rlvitals.transport import courier


@harmless
def current_name() -> str | None:
    if trial := tune_trial():
        return trial.name
    return None if (number := trial_number()) is None else f"trial{number}"


@harmless
def end_with_trial(attempt: Attempt) -> None:
    """Tune kills a trial's process as soon as it is cleaned up, which would leave the run lost."""
    if (trainable := tune_trainable()) is None:
        return
    theirs = trainable.cleanup

    def cleanup(*args: Any, **kwargs: Any) -> Any:
        try:
            return theirs(*args, **kwargs)
        finally:
            _end_and_send(attempt)

    trainable.cleanup = cleanup


@harmless
def _end_and_send(attempt: Attempt) -> None:
    attempt.end()
    courier.flush_all(attempt.invitation().destination.server, courier.EXIT_SECONDS)
