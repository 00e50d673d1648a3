"""Episodes that do not end, or end in the wrong way."""

import numpy as np

from rlvitals.protocol import signals
from rlvitals.protocol.facts import Setting
from rlvitals_server.analysis.rules import need
from rlvitals_server.analysis.rules.base import Manual
from rlvitals_server.analysis.rules.causes import Cause, Family
from rlvitals_server.analysis.rules.quiet import QuietRule
from rlvitals_server.analysis.rules.window import Window, finite

# In steps of one env, and in lengths of the longest episode.
FEWEST_STEPS, FEWEST_WITHOUT_EPISODES, STILL_LENGTHS, OVERDUE_LENGTHS = 300, 1000, 2, 10
# The greatest length is a time limit once this many episodes have had it, and they pile up there:
# so many times as many as ended one step sooner. A steady policy's lengths have a tail instead.
AT_THE_LIMIT, PILE = 10, 5
INSTANT_PERIODS = 3
_READ = (
    signals.STILL_STEPS,
    signals.STILL_ENV,
    signals.STILL_REWARD_GAIN,
    signals.EPISODE_AGE,
    signals.OLDEST_ENV,
)


class _TimeLimitRule(QuietRule):
    def note_lengths(self, window: Window) -> None:
        """Keeps each step from which there was a time limit, or was none any more."""
        lengths = finite(window.points(signals.EPISODE_LENGTH))
        longest, count = self.state.get("longest", (0, 0))
        sooner = self.state.get("sooner", 0)
        limits = self.state["limits"] = self.state.get("limits", [])[-2:]
        for index in np.flatnonzero(lengths.values >= longest - 1).tolist():
            length = lengths.values.item(index)
            if length > longest:
                longest, count, sooner = length, 0, count if length == longest + 1 else 0
            count, sooner = count + (length == longest), sooner + (length == longest - 1)
            limit = longest if count >= max(AT_THE_LIMIT, PILE * sooner) else None
            if limit != (limits[-1][1] if limits else None):
                limits.append([lengths.steps.item(index), limit])
        self.state["longest"], self.state["sooner"] = [longest, count], sooner

    def time_limit(self, step: int) -> float | None:
        return next((limit for at, limit in reversed(self.state["limits"]) if at < step), None)


class EndlessEpisode(_TimeLimitRule):
    """An env has stopped ending its episodes, and stands still or is far past its time limit."""

    name = "endless_episode"
    manual = Manual(
        "quiet",
        fires_when="An env's observation has stood still for 300 of its steps and twice the "
        "longest episode. Where none has ended, it takes 1,000 steps with a reward no better than "
        "usual. Also at 10 times a time limit. It names the env",
        remedy="End the episode, add a time limit",
    )
    causes = (Cause(name, leads_to=("constant_observation", Family.SCALE, Family.DYNAMICS)),)
    reads = (*_READ, signals.EPISODE_LENGTH)
    consults = (signals.EPISODE_LENGTH,)
    needs = (need.points(signals.STILL_STEPS),)

    def judge(self, window: Window) -> None:
        self.note_lengths(window)
        for step, still, still_env, gain, age, oldest in self.readings(window, *_READ):
            longest, limit = window.peak_before(signals.EPISODE_LENGTH, step), self.time_limit(step)
            # In a continuing task, to stay put where the reward is good may be the solution.
            if longest is None:
                is_stuck = still >= FEWEST_WITHOUT_EPISODES and gain <= 0
                earlier = "No episode has ended in any env."
            else:
                is_stuck = still >= max(FEWEST_STEPS, STILL_LENGTHS * longest)
                earlier = f"The longest finished episode had {longest:,.0f}."
            if is_stuck:
                summary = f"Its observation has not changed for {still:,.0f} of its steps."
                self._report(window, step, still_env, still, f"{summary} {earlier}")
            elif limit and age >= max(FEWEST_STEPS, OVERDUE_LENGTHS * limit):
                summary = f"It has run for {age:,.0f} steps, where the limit was {limit:,.0f}."
                self._report(window, step, oldest, age, summary)
            elif age < FEWEST_STEPS or age < self.state.get("age", 0):
                self.resolve(step)
            self.state["age"] = age

    def _report(self, window: Window, step: int, env: float, steps: float, summary: str) -> None:
        envs = window.attempt.setting(Setting.ENVS) or 1
        self.report(
            step,
            max(self.start(window), step - int(steps * envs)),
            title=f"The episode in env {env:.0f} does not end",
            summary=f"{summary} The mean reward counts only finished episodes, and so hides this.",
            advice="Check that the env reports the end of an episode in every final state, and "
            "that its simulator still runs. A time limit resets it in any case.",
            series=signals.EPISODE_AGE,
            details={"env": int(env)},
        )


class InstantEpisodes(QuietRule):
    """A few envs end every episode at once, and so crowd the others out of the mean reward."""

    name = "instant_episodes"
    manual = Manual(
        "quiet",
        fires_when="For about 200 of their steps, some envs' episodes have lasted three steps at "
        "most, a reset's included, and those of half the envs 20 or more. `info`, and a warning "
        "while the run is `flat` or has lost its gain. It names an env",
        remedy="Mend the reset",
    )
    causes = (Cause(name),)
    reads = (signals.INSTANT_ENVS, signals.INSTANT_ENV)
    needs = (need.SEVERAL_ENVS, need.points(signals.INSTANT_ENVS))

    def judge(self, window: Window) -> None:
        for step, count, env in self.readings(window, *self.reads):
            periods, since = self.streak(step, count > 0)
            if self.streak(step, count == 0, "sound")[0] >= INSTANT_PERIODS:
                self.resolve(step)
            if periods < INSTANT_PERIODS:
                continue
            standing = window.standing(step)
            is_harmed = standing.learning in ("flat", "fallen") or standing.is_dipping
            if not is_harmed and not self.is_news("warning"):  # as in a batch of several tasks
                self.resolve(step)
            which = f"env {env:.0f}" if count == 1 else f"{count:,.0f} envs, such as env {env:.0f},"
            self.report(
                step,
                since,
                "warning" if is_harmed else "info",
                title=f"The episodes in {which} end at once",
                summary="They last three steps at most, and those of at least half the envs 20 or "
                "more. So they count many times over in the mean reward, which hides how the "
                "others do.",
                advice="Check that a reset clears whatever ended the episode, and that the env "
                "does not begin in a final state, such as in a collision.",
                series=signals.EPISODE_LENGTH,
                details={"env": int(env), "envs": int(count)},
            )


class TimeoutAsTerminal(_TimeLimitRule):
    """Episodes that reach a time limit are reported as terminated. Always `info`."""

    name = "timeout_as_terminal"
    manual = Manual(
        "quiet",
        fires_when="Ten episodes have ended at the same greatest length, five times as many as one "
        "step sooner, and none was truncated. `info`",
        remedy="Return `truncated`",
    )
    causes = (Cause(name),)
    reads = (signals.TRUNCATED_SHARE, signals.EPISODE_LENGTH)
    needs = (need.points(signals.TRUNCATED_SHARE),)

    def judge(self, window: Window) -> None:
        self.note_lengths(window)
        for step, truncated in self.readings(window, signals.TRUNCATED_SHARE):
            limit = self.time_limit(step)
            if truncated:
                self.state["truncates"] = True
            if self.state.get("truncates") or not limit:
                self.resolve(step)
            elif limit > 1 and not self.state.get("said"):
                self.state["said"] = True
                self.report(
                    step,
                    self.start(window),
                    "info",
                    title="A time limit may be reported as termination",
                    summary=f"Episodes keep ending at exactly {limit:,.0f} steps, and none has "
                    "been truncated. So the critic learns that nothing follows that step.",
                    advice="If it is a time limit, return `truncated` instead. If the task has a "
                    "fixed horizon, put the time that is left in the observation.",
                    series=signals.EPISODE_LENGTH,
                )
