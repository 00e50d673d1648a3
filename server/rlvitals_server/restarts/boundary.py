"""What ingest must know at once about a new attempt."""

from rlvitals_server.db.tables import Attempt
from rlvitals_server.restarts import changes
from rlvitals_server.restarts.changes import State

# Schedules are left out: each `learn()` call of a loop stretches them over a new total.
_CARRIED_OVER = ("step", "weights", "optimizer", "replay_buffer", "vec_normalize", "envs")


def undisturbed(previous_end: str, before: State, after: State) -> bool:
    """A clean `learn(reset_num_timesteps=False)` on the same model: no restart at all."""
    if previous_end != "finished" or changes.weights_origin(before, after) != "same":
        return False
    rows = changes.table(before, after, {}, {})
    return not any(row.changed for row in rows if row.field in _CARRIED_OVER)


def is_continuous(previous: Attempt, attempt: Attempt) -> bool:
    return undisturbed(previous.status, previous.last_state, attempt.start_state)


def has_fresh_weights(previous: Attempt, attempt: Attempt) -> bool:
    return changes.weights_origin(previous.last_state, attempt.start_state) == "fresh"
