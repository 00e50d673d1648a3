"""What ingest must know at once about a new attempt."""

from rlvitals_server.db.tables import Attempt


def is_continuous(previous: Attempt, attempt: Attempt) -> bool:
    """A clean `learn(reset_num_timesteps=False)` on the same model: no restart at all."""
    before, after = previous.last_state, attempt.start_state
    return (
        previous.status == "finished"
        and bool(after)
        and all(before.get(key) == after.get(key) for key in ("step", "weights"))
    )


def has_fresh_weights(previous: Attempt, attempt: Attempt) -> bool:
    before, after = previous.last_state.get("weights"), attempt.start_state.get("weights")
    return isinstance(after, dict) and after.get("updates") == 0 and after != before
