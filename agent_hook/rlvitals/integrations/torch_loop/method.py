"""Whether a loop learns on-policy or from replay, as far as its updates show."""

from typing import Any

from rlvitals.integrations.torch_loop import description, script
from rlvitals.protocol.facts import Facts

# So many backward passes with no probability of a given action are not a policy gradient's.
PASSES_TO_TELL = 8
RPO = "RPO perturbs its policy in updates, so they are not compared with its rollouts."
THREADS = "It acts and learns on different threads, so updates are not compared with rollouts."


class Method:
    def __init__(self) -> None:
        self.passes = 0
        self.has_drawn = self.has_policy_gradient = self.replays = False
        # Why an update may rightly see another policy than the rollout did.
        self.excuse = ""
        self._has_old_data, self._fresh_steps = False, 0

    @property
    def draws_unseen(self) -> bool:
        """Whether it may be sampling by its own code. One that replays may act on Q-values."""
        return not (self.has_drawn or self.replays)

    @property
    def may_replay(self) -> bool:
        """A batch from replay may be smaller than what thousands of envs add between updates."""
        return self.replays or (self.passes >= PASSES_TO_TELL and not self.has_policy_gradient)

    def read(self, settings: dict[str, Any]) -> None:
        self._has_old_data |= description.names_replay(settings)
        if script.names_rpo(settings):
            self.excuse = RPO

    def note_update(self, fresh_steps: int, largest_batch: int, acts_elsewhere: bool) -> None:
        """The batch may have been the last update's."""
        self._has_old_data |= largest_batch > 2 * max(fresh_steps, self._fresh_steps)
        self._fresh_steps = fresh_steps
        if acts_elsewhere:
            self.excuse = THREADS

    def describe(self, facts: Facts) -> None:
        if self.has_policy_gradient:
            facts.on_policy, facts.has_replay_buffer = True, False
        elif self._has_old_data and (self.passes >= PASSES_TO_TELL or not self.has_drawn):
            facts.on_policy, facts.has_replay_buffer = False, True
        self.replays = bool(facts.has_replay_buffer)
