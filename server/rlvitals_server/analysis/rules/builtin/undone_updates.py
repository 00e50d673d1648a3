"""`frozen_weights` for a policy whose updates are made, and then taken back."""

from dataclasses import asdict, dataclass

from rlvitals.protocol import events, signals
from rlvitals_server.analysis.rules import need
from rlvitals_server.analysis.rules.base import Manual
from rlvitals_server.analysis.rules.builtin.frozen_weights import CREEP
from rlvitals_server.analysis.rules.quiet import QuietRule
from rlvitals_server.analysis.rules.window import Window
from rlvitals_server.text import number

# Among many weights, neither learning nor noise leads so far back towards the start.
BACK_SHARE, AWAY_SHARE = 1 / 3, 1 / 2
# A script may go back on purpose a few times: for several seeds, or until a new policy wins.
FEWEST_RETURNS, WAIT_SHARE = 20, 0.1
# The returns are over after so many times their usual interval.
OVERDUE = 10
# A random walk that has come so many times its distance has more than doubled it since its first
# few moves.
DETOUR, FIRST_MOVES = 8, 3


@dataclass
class _Journey:
    """Of one attempt's weights. Lengths are shares of their size."""

    moves: int = 0
    travelled: float = 0.0
    furthest: float = 0.0
    furthest_at_first: float = 0.0
    is_away: bool = False
    returns: int = 0
    returned_at: int = 0  # the move of the last return
    nearest: float = 0.0  # of the first half of the returns that are needed

    def add(self, distance: float, change: float) -> bool:
        """Whether it is back once too often, and about as near as at first.

        Meta-learning goes back after each task too, but to a point that moves away.
        """
        self.moves, self.travelled = self.moves + (change > 0), self.travelled + change
        self.furthest = max(self.furthest, distance)
        if self.moves <= FIRST_MOVES:
            self.furthest_at_first = self.furthest
        if self.returns and self.moves > self.returned_at * (1 + OVERDUE / self.returns):
            self.returns = 0
        if distance > AWAY_SHARE * self.furthest:
            self.is_away = True
        elif distance < BACK_SHARE * self.furthest and self.is_away:
            self.is_away, self.returns, self.returned_at = False, self.returns + 1, self.moves
            if self.returns <= FEWEST_RETURNS / 2:
                self.nearest = min(distance, self.nearest) if self.returns > 1 else distance
            return self.returns >= FEWEST_RETURNS and distance <= 2 * self.nearest
        return False

    @property
    def trembles(self) -> bool:
        is_tethered = self.furthest < min(CREEP, 2 * self.furthest_at_first)
        return is_tethered and self.travelled > DETOUR * self.furthest


class UndoneUpdates(QuietRule):
    """Something keeps putting the policy's weights back to where they began."""

    name = "undone_updates"
    manual = Manual(
        "quiet",
        fires_when="In a plain loop, a new policy's weights have gone most of the way back to "
        "their start 20 times, or only tremble within 0.1% of it. It waits for 10% of a training "
        "of known length. The cause is `frozen_weights`",
        remedy="Copy the online network into the target, and not the other way round",
    )
    reads, hears = (signals.POLICY_DISTANCE, signals.POLICY_CHANGE), (events.Start,)
    needs = (
        need.OWN_LOOP,
        need.applies_unless(lambda run: run.attempt.came_trained, "The policy came trained."),
        need.points(signals.POLICY_DISTANCE, fewest=need.MOST_NEEDED),
    )

    def judge(self, window: Window) -> None:
        if window.heard(events.Start) and self.state.pop("journey", None):
            self.resolve(window.attempt.first_step)
        # A trained policy may be worth going back to.
        if not window.attempt.facts.is_own_loop or window.attempt.came_trained:
            return
        journey = _Journey(**self.state.get("journey", {}))
        wait = self.patience(window, WAIT_SHARE) if self.budget(window) else 0
        for step, distance, change in self.readings(window, *self.reads):
            is_back = journey.add(distance, change)
            if not (journey.trembles or journey.returns):
                self.resolve(step)
            elif step - self.start(window) < wait:
                continue
            elif journey.trembles:
                self._report(window, step, f"stay, to {number(journey.furthest)} of their size,")
            elif is_back:
                self._report(window, step, f"have gone back {journey.returns} times to about")
        self.state["journey"] = asdict(journey)

    def _report(self, window: Window, step: int, story: str) -> None:
        self.report(
            step,
            self.start(window),
            cause="frozen_weights",
            title="The policy's updates are being undone",
            summary=f"Its weights keep changing, but {story} where they began. So whatever is "
            "learnt is lost again.",
            advice="Check that the online network is copied or averaged into the target, and not "
            "the other way round, and that no weights are loaded within the loop.",
            series=signals.POLICY_DISTANCE,
        )
