from dataclasses import replace
from typing import Any

import numpy as np
from pydantic import Field

from rlvitals.protocol import signals
from rlvitals.protocol.facts import Setting
from rlvitals_server.analysis.points import Points
from rlvitals_server.analysis.rules import advice, need, stretches
from rlvitals_server.analysis.rules.base import Manual, Rule, RuleSettings
from rlvitals_server.analysis.rules.causes import Cause, Family
from rlvitals_server.analysis.rules.learning import Standing
from rlvitals_server.analysis.rules.window import Window
from rlvitals_server.text import number, sentences

EXP_OVERFLOWS = 88.7
# It fires on this many large updates among the last few, and resolves after many without one.
LARGE_UPDATES, AMONG, QUIET_UPDATES = 3, 5, 20
# One update is enough at these multiples of the limits: a ratio that overflows, or nearly did.
ALONE = {signals.APPROX_KL: 1e4, signals.LOG_RATIO_MAX: 2.0}
# So is any large one after which the reward loses this share of its gain, within so many groups.
HARM, HARM_GROUPS = 0.25, 6
_BEFORE_EPISODES = (None, "reward per step")


class UpdateSettings(RuleSettings):
    kl: float = Field(1.0, gt=0, description="The KL divergence of an update that is too large")
    log_ratio: float = Field(44.0, gt=0, description="The log-ratio of an update that is too large")


class UpdateSize(Rule):
    """Updates keep moving the policy far beyond its trust region, or one has done harm."""

    name = "update_size"
    manual = Manual(
        "gradual",
        fires_when="In 3 of the last 5 stretches with an update, KL was above `kl` or a log-ratio "
        "above `log_ratio`. One update is enough if the reward then loses a quarter of its gain, "
        "or at 10,000 times `kl` or twice `log_ratio`: a ratio overflows at 88.7. It stays open "
        "until the reward is back",
        remedy="Lower the learning rate or epochs",
    )
    causes = (Cause(name, Family.DYNAMICS),)
    Settings = UpdateSettings
    reads = (signals.APPROX_KL, signals.LOG_RATIO_MAX)
    follows_progress = True
    consults = (signals.CLIP_FRACTION, *advice.RATES)
    needs = (need.ON_POLICY, need.points(*reads))

    def judge(self, window: Window) -> None:
        kl, limit = window.points(signals.APPROX_KL), self.settings.kl
        kl = Points(kl.steps, np.minimum(kl.values, 3.4e38))  # an overflow is large too
        ratios = window.points(signals.LOG_RATIO_MAX)
        for series, points, bound in (
            (signals.APPROX_KL, kl, limit),
            (signals.LOG_RATIO_MAX, ratios, self.settings.log_ratio),
        ):
            state = self.state.setdefault(series, {"recent": [], "quiet": 0, "wait": QUIET_UPDATES})
            standings = window.standings[:0:-1]
            for step, peak, at in stretches.dated_peaks(state, points, window):
                while standings and standings[-1].step < step:
                    self._watch_reward(state, series, standings.pop(), window)
                self._update(state, series, step, at, peak, bound, window)
            while standings:
                self._watch_reward(state, series, standings.pop(), window)

    def _update(
        self,
        state: dict[str, Any],
        series: str,
        step: int,
        at: int,
        size: float,
        bound: float,
        window: Window,
    ) -> None:
        """The stretch that ends at `step` had an update of that `size` `at` a step."""
        # A log's row tells of updates that were made since the row before.
        at = at if window.attempt.config.imported is None else state.get("judged", at)
        state["recent"], state["judged"] = [*state["recent"], [at, size]][-AMONG:], step
        state["quiet"] = 0 if size >= bound / 3 else state["quiet"] + 1
        large = [update for update in state["recent"] if update[1] >= bound]
        if size >= bound:
            _note_leap(state, at, size, window.standing(step))
        is_quiet = state["quiet"] >= state["wait"]
        if is_quiet and "leap" in state and state["leap"]["measure"] is None:
            del state["leap"]  # no reward has come to show any harm
        if series in self.open:
            # The harm outlasts the updates that did it.
            if is_quiet and "leap" not in state:
                state["wait"] *= 4  # so that it cannot flap
                self.resolve(step, series)
        elif len(large) >= LARGE_UPDATES:
            self._report(series, step, large, window)
        elif size >= ALONE[series] * bound:
            self._report_one(series, step, at, size, "", window)

    def _watch_reward(
        self, state: dict[str, Any], series: str, standing: Standing, window: Window
    ) -> None:
        if (leap := state.get("leap")) is None:
            return
        leap["groups"] += 1
        if standing.measure != leap["measure"] and leap["measure"] in _BEFORE_EPISODES:
            # The first episodes stand for how it did before.
            leap |= _stake(replace(standing, recent=standing.first))
        if standing.measure != leap["measure"]:
            del state["leap"]
        elif (recent := standing.recent or 0) < leap["reward"] - leap["harm"]:
            if series not in self.open:
                fall = (
                    f" The {standing.measure} then fell from {number(leap['reward'])} to "
                    f"{number(recent)}."
                )
                self._report_one(series, standing.step, leap["step"], leap["size"], fall, window)
        elif leap["groups"] >= HARM_GROUPS:
            del state["leap"]

    def _report_one(
        self, series: str, step: int, at: int, size: float, fall: str, window: Window
    ) -> None:
        if series == signals.APPROX_KL:
            title = "One update was far too large"
            limit, what = self.settings.kl, "its KL divergence"
            scale = "where 0.01 to 0.1 is usual"
        else:
            title = "One update had an extreme probability ratio"
            limit, what = EXP_OVERFLOWS, "the size of its largest log-ratio"
            scale = f"and at +{EXP_OVERFLOWS} the ratio overflows float32"
        self.state.setdefault("normal_at", {})[series] = at
        when = "At" if window.attempt.config.imported is None else "At about"
        back = f"Go back to a checkpoint from before step {at:,}." if fall else ""
        self.fire(
            step,
            "warning",
            key=series,
            title=title,
            summary=f"{when} step {at:,} {what} was {number(size)}, {scale}.{fall}",
            advice=sentences(back, _advice(window, step)),
            since=at,
            series=series,
            limit=limit,
        )

    def _report(self, series: str, step: int, large: list[list[Any]], window: Window) -> None:
        largest = number(max(size for _, size in large))
        how_often = f"in {len(large)} of the last {len(self.state[series]['recent'])} updates"
        if series == signals.APPROX_KL:
            title, limit = "Updates are far too large", self.settings.kl
            clipped = window.before(signals.CLIP_FRACTION, step)
            clipping = "" if clipped is None else f"; {clipped:.0%} of samples were clipped"
            summary = (
                f"KL divergence was above {limit:g} {how_often}, and up to {largest}, where 0.01 "
                f"to 0.1 is usual{clipping}. "
                "Each update overwrites what the policy has learnt, even if the reward looks fine."
            )
        else:
            title, limit = "The probability ratio is close to overflowing", EXP_OVERFLOWS
            summary = (
                f"The size of the largest log-ratio was above {self.settings.log_ratio:g} "
                f"{how_often}, and up to {largest}. At +{EXP_OVERFLOWS} the ratio overflows "
                "float32, and the weights can become NaN."
            )
        self.fire(
            step,
            "warning",
            key=series,
            title=title,
            summary=summary,
            advice=_advice(window, step),
            since=large[0][0],
            series=series,
            limit=limit,
        )


def _note_leap(state: dict[str, Any], step: int, size: float, before: Standing) -> None:
    """Keep the reward from before the first of some large updates."""
    if "leap" in state:
        state["leap"]["groups"] = 0
    elif before.measure != "episode length" and not before.fallen:
        state["leap"] = {"step": step, "size": size, "groups": 0, **_stake(before)}


def _stake(before: Standing) -> dict[str, Any]:
    reward = before.recent or 0
    at_stake = reward - (before.first or 0) if before.improving else abs(reward)
    harm = max(HARM * at_stake, 3 * before.noise)
    return {"measure": before.measure, "reward": reward, "harm": harm}


def _advice(window: Window, step: int) -> str:
    attempt = window.attempt
    epochs = f"Lowering {attempt.stated(Setting.EPOCHS)} helps too."
    return sentences(
        advice.lower_rate(window, step),
        epochs if attempt.may_have(Setting.EPOCHS) else "",
        advice.limit_kl(attempt),
    )
