"""A policy that no update changes."""

from rlvitals.protocol import events, signals
from rlvitals.protocol.facts import Setting
from rlvitals_server.analysis.rules import need
from rlvitals_server.analysis.rules.advice import ONE_RATE, RATES, idle_target
from rlvitals_server.analysis.rules.base import Manual
from rlvitals_server.analysis.rules.builtin.weight_leap import HIGH_RATE
from rlvitals_server.analysis.rules.causes import Cause, Family
from rlvitals_server.analysis.rules.quiet import QuietRule, shows_no_gain
from rlvitals_server.analysis.rules.window import Window, finite
from rlvitals_server.text import listed, number

FEWEST_READINGS = 3
# Shares of the training. Only a policy that is held still on purpose may yet be let go.
WAIT_IF_DELIBERATE, WAIT_OTHERWISE = 0.15, 0.05
# Unless the rate is tiny, inputs out of scale may be why weights creep, and are named before this.
WAIT_IF_CREEPING, TINY_RATE = 0.45, 1e-6
# A step of this size changes no weight of float32 that is larger than about 0.01.
LOST_RATE = 1e-9
# With less of the training left, or less of the run so far spent still, a schedule has just ended.
MUCH_LEFT, MUCH_SPENT = 0.2, 1 / 3
# Weights creep if the whole training, or this many steps, would move them by less than this share.
CREEP, CREEP_STEPS = 1e-3, 1_000_000
# Rounding alone gives a KL of up to about 1e-10.
NO_KL = 1e-9
MANY_READINGS = 20
# A policy that is this sure of itself has no gradient, whether it has won or collapsed.
CERTAIN_ENTROPY, CERTAIN_SATURATION = 0.02, 0.9
# The gradient of a mean falls with σ, and beyond this it is lost in an optimiser's epsilon.
DROWNING_STD = 1e4
_PROBED = (signals.POLICY_CHANGE, signals.POLICY_TRAINABLE, signals.POLICY_OPTIMISED)


class FrozenWeights(QuietRule):
    """The policy's weights do not move, with much of the training left."""

    name = "frozen_weights"
    manual = Manual(
        "quiet",
        fires_when="The policy's weights have not changed for 5%, with a fifth of the training "
        "left or a third of the run spent so, or at all in one that has finished. It waits for 15% "
        "if no weight takes a gradient or a schedule starts at 0, and passes a policy that has no "
        "gradient because it is certain, is all noise or has found no reward. Also with no gain by "
        "45%, if the whole training would move the weights by under 0.1%. Also at step 0, if the "
        "warm-up outlasts the training. From logs alone: the rate is 0, or KL is 0 and the entropy "
        "constant",
        remedy="Mend the rate, the optimiser or the gradient: it says which",
    )
    causes = (Cause(name, follows=(Family.SCALE, "std_explosion"), turn=1),)
    reads = (*_PROBED, signals.APPROX_KL, signals.LOGGED_LEARNING_RATE)
    hears = (events.Config, events.StillPolicies, events.End)
    consults = (
        *RATES,
        signals.APPROX_KL,
        signals.LOGGED_STD,
        signals.NEGATIVE_ENTROPY,
        signals.ENTROPY_SHARE,
        signals.ACTION_SATURATION,
        signals.STD_MIN,
        signals.REWARD_ABS_MAX,
    )
    needs = (
        need.points(
            signals.POLICY_CHANGE,
            signals.APPROX_KL,
            signals.LOGGED_LEARNING_RATE,
            fewest=FEWEST_READINGS,
        ),
    )

    def judge(self, window: Window) -> None:
        for event in window.heard(events.Config):
            self._check_warm_up(event.step, window)
        if window.attempt.facts.measures_policy_change:
            for reading in self.readings(window, *_PROBED):
                self._note_who(window, reading[0])
                self._judge_weights(window, *reading)
            self._note_who(window, window.step + 1)
        else:
            self._judge_logs(window)
        if (
            window.has_finished
            and not window.attempt.facts.trains_in_parts
            and "still" in self.state
        ):
            self._report(window, window.step, *self.state["still"])

    def _note_who(self, window: Window, before: int) -> None:
        for event in window.heard(events.StillPolicies):
            if event.step < before:
                self.state["who"] = event.data.names

    def _judge_logs(self, window: Window) -> None:
        kls, rates = (
            finite(window.points(signals.APPROX_KL)),
            window.points(signals.LOGGED_LEARNING_RATE),
        )
        rates_matter = rates.size and window.before(signals.APPROX_KL, rates.steps.item(0)) is None
        if kls.size and abs(kls.values).min() >= NO_KL and not rates_matter:
            # Among updates that all moved, those between the first and the last change nothing.
            self.start(window)
            for index in (0, -1):
                self._judge_kl(window, kls.steps.item(index), kls.values.item(index))
            return
        logged = [
            (step, name, value)
            for name in (signals.APPROX_KL, signals.LOGGED_LEARNING_RATE)
            for step, value in self.readings(window, name)
        ]
        for step, name, value in sorted(logged):
            if name == signals.APPROX_KL:
                self._judge_kl(window, step, value)
            elif window.before(signals.APPROX_KL, step) is None:
                self._judge_rate(window, step, value)

    def _check_warm_up(self, step: int, window: Window) -> None:
        attempt = window.attempt
        warm_up, total = attempt.setting(Setting.WARM_UP), attempt.config.total_steps
        if not (warm_up and total and warm_up >= total) or attempt.facts.trains_in_parts:
            return self.resolve(step, "warm-up")
        name = attempt.name_of(Setting.WARM_UP)
        return self.report(
            step,
            step,
            key="warm-up",
            title="The training ends before the first update",
            summary=f"{name} is {warm_up:,.0f}, and the training ends at step {total:,}. Until "
            "then actions are random, and nothing is learnt.",
            advice=f"Lower {name} to a small part of the training, or train for longer.",
        )

    def _judge_weights(
        self, window: Window, step: int, change: float, trainable: float, optimised: float
    ) -> None:
        steps, self.state["step"] = step - self.state.get("step", self.start(window)), step
        creeps = change * (self.budget(window) or CREEP_STEPS) < CREEP * steps
        count, since = self.streak(step, change == 0)
        slow_count, slow_since = self.streak(step, creeps, "creep")
        self.state.pop("still", None)
        # Weights that keep moving though no optimiser holds them are copies of those that one does.
        if self.streak(step, change > 0 and not optimised, "copies")[0] >= FEWEST_READINGS:
            self.state["are_copies"] = True
        optimised = 1.0 if self.state.get("are_copies") else optimised
        if not creeps:
            return self.resolve(step)
        rate, rate_name = _rate(window, step), window.attempt.name_of(Setting.LEARNING_RATE)
        is_tiny = rate is not None and rate < TINY_RATE
        # Until a first reward, copies would not have moved either.
        is_unrewarded = window.peak_before(signals.REWARD_ABS_MAX, step) == 0
        if not is_tiny and (is_unrewarded or (optimised and _has_no_gradient(window, step))):
            return None
        if count >= FEWEST_READINGS:
            highest = window.before(signals.HIGHEST_LEARNING_RATE, step) or 0
            # Of several rates, the highest explains dead units, and the lowest a lost update.
            suspect = highest if highest >= HIGH_RATE and not is_tiny else rate
            why, advice = _reason(suspect, rate_name, trainable, optimised)
            is_scheduled = window.attempt.setting(Setting.LEARNING_RATE) != 0
            starts_at_zero = rate == 0 and is_scheduled and since == self.start(window)
            may_thaw = not trainable or starts_at_zero
            wait = WAIT_IF_DELIBERATE if may_thaw else WAIT_OTHERWISE
            who = self.state.get("who")
            whose = f"The weights of {listed(who)}" if who else "Its weights"
            summary = f"{whose} have not changed at all since step {since:,}. {why}"
            found = since, summary, advice, signals.POLICY_CHANGE
            self._report_in_time(window, step, wait, 0 if may_thaw else count, *found)
            if not trainable:  # on purpose, as while a critic warms up
                self.state.pop("still", None)
        elif (
            slow_count >= FEWEST_READINGS
            and step - slow_since >= self.patience(window, WAIT_IF_CREEPING) / (2 if is_tiny else 1)
            and shows_no_gain(window.standing(step))
        ):
            self._report(
                window,
                step,
                slow_since,
                f"Its weights moved by {number(change)} of their size in the last {steps:,} "
                "steps, which is too little to matter, and the reward has not improved.",
                f"Raise {rate_name}: it is {number(rate or 0)}."
                if is_tiny
                else idle_target(window.attempt, step)
                or "The gradient is vanishing: check the scale of rewards and observations.",
                signals.POLICY_CHANGE,
            )
        return None

    def _report_in_time(
        self, window: Window, step: int, share: float, readings: int, since: int, *said: str
    ) -> None:
        """A training of unknown length may be short, or count iterations."""
        is_many = self.budget(window) is None and readings >= MANY_READINGS
        if is_many or step - since >= self.patience(window, share):
            self._report(window, step, since, *said)
        elif since == self.start(window):  # if it ends so, it was never trained
            self.state["still"] = [since, *said]

    def _judge_kl(self, window: Window, step: int, kl: float) -> None:
        """One gradient step for each rollout gives a KL of 0 too, so a second sign is needed."""
        count, since = self.streak(step, abs(kl) < NO_KL, "kl")
        self.state.pop("still", None)
        if not count:
            return self.resolve(step)
        rate, rate_name = _rate(window, step), window.attempt.name_of(Setting.LEARNING_RATE)
        summary = f"Its KL divergence has been 0 in every update since step {since:,}"
        steady, _ = self.streak(step, self._spread_is_steady(window, step), "spread")
        if rate == 0 and count >= FEWEST_READINGS:
            summary += ", and the learning rate is 0."
        elif min(count, steady) >= MANY_READINGS and not window.standing(step).improving:
            summary += ", and its entropy has not changed."
        else:
            return None
        found = since, summary, _reason(rate, rate_name)[1], signals.APPROX_KL
        return self._report_in_time(window, step, WAIT_IF_DELIBERATE, count, *found)

    def _spread_is_steady(self, window: Window, step: int) -> bool:
        """The entropy is where it was, and not at 0."""
        entropy = window.before(signals.NEGATIVE_ENTROPY, step) or 0.0
        if abs(entropy - self.state.get("entropy", 0.0)) < 1e-4 * abs(entropy):
            return abs(entropy) > CERTAIN_ENTROPY
        self.state["entropy"] = entropy
        return False

    def _judge_rate(self, window: Window, step: int, rate: float) -> None:
        # A policy that moves by a line search needs no rate, and its σ shows that.
        std, earlier = window.before(signals.LOGGED_STD, step), self.state.get("std")
        self.state["std"] = std
        count, since = self.streak(step, rate == 0 and earlier in (None, std), "rate")
        self.state.pop("still", None)
        if rate:
            self.resolve(step)
        elif count >= FEWEST_READINGS:
            summary = f"The learning rate has been 0 since step {since:,}."
            advice = _reason(0, window.attempt.name_of(Setting.LEARNING_RATE))[1]
            found = since, summary, advice, signals.LOGGED_LEARNING_RATE
            self._report_in_time(window, step, WAIT_IF_DELIBERATE, count, *found)

    def _report(
        self, window: Window, step: int, since: int, summary: str, advice: str, series: str
    ) -> None:
        start, end = self.start(window), window.attempt.planned_end or step
        if end - step > MUCH_LEFT * (end - start) or step - since >= MUCH_SPENT * (step - start):
            title = f"{'A' if self.state.get('who') else 'The'} policy is not being trained"
            self.report(step, since, title=title, summary=summary, advice=advice, series=series)


def _rate(window: Window, step: int) -> float | None:
    return next((r for name in ONE_RATE if (r := window.before(name, step)) is not None), None)


def _has_no_gradient(window: Window, step: int) -> bool:
    """By nature: the policy is certain or all noise."""
    if (window.before(signals.STD_MIN, step) or 0) >= DROWNING_STD:
        return True
    entropy = window.before(signals.ENTROPY_SHARE, step)
    saturation = window.before(signals.ACTION_SATURATION, step) or 0
    return (entropy is not None and entropy < CERTAIN_ENTROPY) or saturation >= CERTAIN_SATURATION


def _reason(
    rate: float | None, rate_name: str, trainable: float = 1.0, optimised: float | None = None
) -> tuple[str, str]:
    """What is known of the cause, and the advice."""
    if not trainable:
        return (
            "None of them takes a gradient.",
            "Set requires_grad on the layers that should learn.",
        )
    if optimised == 0:
        return (
            "No optimiser holds them.",
            "Build the optimiser from the policy's own parameters, after any layer is replaced. If "
            "a copy of the policy acts, load the trained weights into it after each update. If the "
            "script sets them itself, check that its steps are ever accepted.",
        )
    if rate is not None and 0 < rate < LOST_RATE:
        return (
            f"The learning rate is {number(rate)}, so an update is lost in rounding.",
            f"Raise {rate_name}. If it has a schedule, check how often that is stepped.",
        )
    if rate == 0:
        return (
            "The learning rate is 0.",
            f"Check {rate_name}. A schedule must stay above 0 for the whole of the training.",
        )
    held = "" if optimised else "an optimiser that holds other tensors, "
    first = "Look"
    if rate and rate >= HIGH_RATE:
        first = f"Lower {rate_name}: {rate:g} can leave every unit dead or saturated. Or else look"
    return (
        "An optimiser holds them, so no gradient reaches them or no step is taken.",
        f"{first} for {held}a missing backward() or step(), a zero_grad() between the two, a "
        ".detach() or no_grad between the policy and its loss, a softmax over the wrong axis, a "
        "setting that allows no gradient steps, or a line search that fails.",
    )
