"""Sentences of advice that several rules give. Each is empty if the trainer lacks the setting."""

from rlvitals.protocol import signals
from rlvitals.protocol.facts import Setting
from rlvitals_server.analysis.rules.window import Window
from rlvitals_server.analysis.setup import Setup
from rlvitals_server.text import sentences

USUAL_KL_LIMIT, USUAL_ENTROPY_BONUS = 0.03, 0.01
ONE_RATE = (signals.LEARNING_RATE, signals.LOGGED_LEARNING_RATE)
# What a rule that calls `lower_rate` or `steady_the_critic` consults.
RATES = (*ONE_RATE, signals.HIGHEST_LEARNING_RATE)


def lower_rate(window: Window, step: int) -> str:
    """Where the setting is a schedule, or unknown, the rate that was last measured is given."""
    attempt = window.attempt
    setting = attempt.setting(Setting.LEARNING_RATE)
    # The update at fault may be of this very step, and its rate nearly always comes along.
    step += 1
    lowest = window.before(signals.LEARNING_RATE, step) or 0
    highest = window.before(signals.HIGHEST_LEARNING_RATE, step) or 0
    if highest > 2 * (setting or 0) and highest > lowest:
        return f"Lower the learning rate: those in use range from {lowest:.3g} to {highest:.3g}."
    if setting and lowest > 2 * setting:
        name = attempt.name_of(Setting.LEARNING_RATE)
        return (
            f"Lower the learning rate: the optimiser's is {lowest:.3g}, though {name} was set to "
            f"{setting:g}. Look for what overrides that, such as a schedule or a loaded model's."
        )
    if setting is None:
        for series in ONE_RATE:
            if (now := window.before(series, step)) is not None:
                peak = window.peak_before(series, step) or now
                earlier = f", and has been {peak:.3g}" if peak > 2 * now else ""
                return f"Lower {attempt.name_of(Setting.LEARNING_RATE)}: it is {now:.3g}{earlier}."
    return attempt.lower(Setting.LEARNING_RATE)


def limit_kl(attempt: Setup) -> str:
    if not attempt.may_have(Setting.KL_LIMIT):
        return ""
    limit = attempt.setting(Setting.KL_LIMIT)
    if limit is not None and limit <= USUAL_KL_LIMIT:
        return ""
    return (
        f"Setting {attempt.stated(Setting.KL_LIMIT)} to {USUAL_KL_LIMIT} keeps an update from "
        "going too far."
    )


def explore_more(attempt: Setup) -> str:
    if not attempt.may_have(Setting.ENTROPY_BONUS):
        return ""
    bonus, name = attempt.setting(Setting.ENTROPY_BONUS), attempt.stated(Setting.ENTROPY_BONUS)
    if bonus is None:
        return f"Raise {name}, to at least {USUAL_ENTROPY_BONUS:g}."
    return f"Raise {name} to about {max(USUAL_ENTROPY_BONUS, 3 * bonus):g}."


def _slow_the_target(attempt: Setup) -> str:
    rate = attempt.setting(Setting.TARGET_RATE)
    interval = attempt.setting(Setting.TARGET_INTERVAL)
    # A target that is copied whole at long intervals is slowed by a longer one.
    if rate and (rate < 1 or not interval or attempt.has(Setting.TARGET_ENTROPY)):
        knob = f"lower {attempt.stated(Setting.TARGET_RATE)}"
    elif interval:
        knob = f"raise {attempt.stated(Setting.TARGET_INTERVAL)}"
    else:
        return ""
    return f"Make the target network follow more slowly: {knob}."


def idle_target(attempt: Setup, step: int) -> str:
    interval = attempt.setting(Setting.TARGET_INTERVAL) or 0
    if interval <= step or attempt.came_trained or not attempt.facts.counts_env_steps:
        return ""
    return (
        "The target network has yet to be updated, so values cannot spread beyond one step: "
        f"lower {attempt.stated(Setting.TARGET_INTERVAL)}."
    )


def steady_the_critic(window: Window, step: int) -> str:
    own = "Check the critic's target, above all its discount and its mask at an episode's end."
    own = own if window.attempt.facts.is_own_loop else ""
    return sentences(own, _slow_the_target(window.attempt), lower_rate(window, step))
