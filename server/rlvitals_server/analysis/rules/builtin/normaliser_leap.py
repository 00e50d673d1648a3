from collections import deque
from typing import Any

from rlvitals.protocol import signals
from rlvitals_server.analysis.rules import need
from rlvitals_server.analysis.rules.base import Manual, Severity
from rlvitals_server.analysis.rules.builtin.input_scale import feature_name
from rlvitals_server.analysis.rules.curve import LASTING
from rlvitals_server.analysis.rules.learning import Standing
from rlvitals_server.analysis.rules.quiet import QuietRule
from rlvitals_server.analysis.rules.window import Window
from rlvitals_server.text import number

# After n samples, that takes one value of about 30 √n standard deviations.
LEAP = 30
# The reward has moved by so many times its noise, and such a share of its gain and of its level.
NOISES, SHARE = 3, 0.15
# A leap in the rewards' scale has done no harm once the run is so many times as long.
SLOW_HARM = 3


class NormaliserLeap(QuietRule):
    """An outlier has blown up a normaliser's scale, so that ordinary values shrink to nothing."""

    name = "normaliser_leap"
    manual = Manual(
        "quiet",
        fires_when="One of a normaliser's standard deviations has grown 30 times between two "
        "readings. `info`, and a warning once the reward has stayed clearly lower. It ends when "
        "the reward has risen, or held its level. One within the first rollouts or 1,000 steps is "
        "not seen. The cause is `observation_scale` or `reward_scale`",
        remedy="Clip the value within the env, and roll back the normaliser too",
    )
    reads = (signals.OBS_STD_GROWTH, signals.OBS_STD_GROWTH_FEATURE, signals.RETURN_STD_GROWTH)
    follows_progress = True
    needs = (
        need.applies_unless(
            lambda run: (
                not (run.attempt.start_state.vec_normalize or signals.OBS_STD_GROWTH in run.points)
            ),
            "No normaliser's statistics are known.",
        ),
        need.points(signals.OBS_STD_GROWTH),
    )

    def judge(self, window: Window) -> None:
        standings = deque(window.standings[1:])
        for step, of_observations, feature, of_returns in self.readings(window, *self.reads):
            while standings and standings[0].step < step:
                self._follow(window, standings.popleft())
            # By this reading, the reward may already have suffered.
            since, before = self.state.get("last", (self.start(window), {}))
            self.state["last"] = step, vars(window.standing(step))
            is_suspect = self.open and self.state["leap"]["held"] < LASTING
            if max(of_observations, of_returns) >= LEAP and not is_suspect:
                what = feature_name(window, feature) or "an observation feature"
                self.resolve(step)
                self.state["leap"] = {
                    "what": what if of_observations >= LEAP else None,
                    "growth": of_observations if of_observations >= LEAP else of_returns,
                    "steps": [since, step],
                    "before": before,
                    "lower": 0,
                    "held": 0,
                }
                self._report(window, step, "info")
        for standing in standings:
            self._follow(window, standing)

    def _follow(self, window: Window, now: Standing) -> None:
        if not self.open or now.recent is None:
            return
        leap = self.state["leap"]
        before = Standing(**leap["before"])
        if before.recent is None or before.measure != now.measure:
            leap["before"] = vars(now)
            return
        gain = before.recent - (before.first or 0)
        margin = max(NOISES * before.noise, SHARE * abs(gain), SHARE * abs(before.recent))
        # Episodes that become shorter may be the better ones.
        sign = -1 if gain < 0 and now.measure == "episode length" else 1
        change = sign * (now.recent - before.recent)
        leap["lower"] = leap["lower"] + 1 if change < -margin else 0
        leap["held"] = leap["held"] + 1 if change >= -margin / 2 else 0
        if leap["lower"] >= LASTING:
            outcome = f" The {now.measure} has since gone from {number(before.recent)} to "
            self._report(window, now.step, "warning", f"{outcome}{number(now.recent)}.")
        elif change > margin or self._is_over(window, leap, before, now.step):
            self.resolve(now.step)

    def _is_over(self, window: Window, leap: dict[str, Any], before: Standing, step: int) -> bool:
        """An observation's does its harm at once, and a reward's by way of many updates."""
        if not self.is_news("warning"):
            return bool(leap["held"] >= LASTING)
        start, at = self.start(window), leap["steps"][1]
        has_had_time = leap["what"] or step - start >= SLOW_HARM * (at - start)
        could_lose = before.improving or window.attempt.came_trained
        return bool(could_lose and leap["held"] >= 2 * LASTING and has_had_time)

    def _report(self, window: Window, step: int, severity: Severity, outcome: str = "") -> None:
        leap: dict[str, Any] = self.state["leap"]
        (since, until), what, name = leap["steps"], leap["what"], window.attempt.idioms.normaliser
        subject = "The normaliser" if name.islower() else name
        harm = "the policy hardly sees it vary" if what else "ordinary rewards count for little"
        self.report(
            step,
            since,
            severity,
            cause="observation_scale" if what else "reward_scale",
            title=f"The {name} scale of {what or 'the rewards'} has leapt",
            summary=f"Between steps {since:,} and {until:,}, its standard deviation grew "
            f"{number(leap['growth'])} times. {subject} never forgets a value, so unless such "
            f"values are now usual, {harm} from here on.{outcome}",
            advice=f"{'Look' if what else 'Unless a rare reward is meant to be so large, look'} "
            "for an outlier that the env returned then, and clip it within the env. "
            f"{subject} counts a value before anything else can clip it."
            + (" Go back to a checkpoint from before it, with its normaliser." if outcome else ""),
            series=signals.OBS_STD_GROWTH if what else signals.RETURN_STD_GROWTH,
        )
