"""Faults that can be seen in the set-up, before they have done anything."""

from typing import Any, ClassVar

from pydantic import Field

from rlvitals.protocol import events, signals
from rlvitals.protocol.facts import Setting
from rlvitals_server.analysis.rules import need
from rlvitals_server.analysis.rules.base import Manual, Rule, RuleSettings, Severity
from rlvitals_server.analysis.rules.causes import Cause, Family
from rlvitals_server.analysis.rules.window import Window
from rlvitals_server.analysis.setup import Setup
from rlvitals_server.text import listed, number, size

# The title, summary and advice.
Wording = tuple[str, str, str]


class _SetupCheck(Rule):
    """Checked at the start of each attempt, and resolved by one that passes.

    A cause that leads to itself foretells an exception whose message is known.
    """

    hears: ClassVar[tuple[type[events.EventData], ...]] = (events.Config,)
    severity: ClassVar[Severity] = "warning"
    cause: ClassVar[str] = ""  # if it is not the rule's name

    def check(self, attempt: Setup, data: Any) -> Wording | None:
        raise NotImplementedError

    def judge(self, window: Window) -> None:
        for event in window.heard(*self.hears):
            found = self.check(window.attempt, event.data)
            if found is None:
                self.resolve(event.step)
            elif not self.open:
                wording = dict(zip(("title", "summary", "advice"), found, strict=True))
                self.fire(event.step, self.severity, cause=self.cause, **wording)


class MinibatchOfOne(_SetupCheck):
    """Each update ends with a minibatch of one sample, whose advantage normalises to NaN."""

    name = "minibatch_of_one"
    manual = Manual(
        "setup",
        fires_when="An algorithm with no guard against it normalises over a last minibatch of "
        "one. Critical",
        remedy="Make the rollout a multiple of the minibatch",
    )
    causes = (Cause(name, leads_to=(name, Family.NONFINITE, "exception", "crash_loop")),)
    severity = "critical"
    needs = (need.ON_POLICY, need.DESCRIBED)

    def check(self, attempt: Setup, data: Any) -> Wording | None:
        parts = (Setting.ROLLOUT_STEPS, Setting.ENVS, Setting.MINIBATCH)
        n_steps, n_envs, batch = map(attempt.setting, parts)
        steps_name, envs_name, batch_name = map(attempt.name_of, parts)
        normalises = attempt.value(Setting.NORMALISE_ADVANTAGE)
        if not (attempt.facts.normalises_single_samples and normalises):
            return None
        if not (n_steps and n_envs and batch) or (batch > 1 and n_steps * n_envs % batch != 1):
            return None
        return (
            "The last minibatch has one sample",
            f"{steps_name} × {envs_name} = {n_steps * n_envs:,.0f} in batches of {batch:,.0f} "
            "leaves one sample over. Its standard deviation is NaN, so the first update ruins the "
            "weights.",
            f"Make {steps_name} × {envs_name} a multiple of {batch_name}, or set "
            f"{attempt.name_of(Setting.NORMALISE_ADVANTAGE)}=False.",
        )


class SimplexSettings(RuleSettings):
    actions: int = Field(100, ge=2, description="The number of actions from which it is a risk")


class SimplexRounding(_SetupCheck):
    """An old library can crash on a large masked action space, through rounding alone."""

    name = "simplex_rounding"
    manual = Manual(
        "setup",
        fires_when="A release whose masked probabilities can fail to sum to 1 has at least "
        "`actions` actions",
        remedy="Upgrade",
    )
    causes = (Cause(name, Family.CRASH, leads_to=(name,)),)
    Settings = SimplexSettings
    needs = (need.DISCRETE_ACTIONS, need.DESCRIBED)

    def check(self, attempt: Setup, data: Any) -> Wording | None:
        actions = max(attempt.facts.action_branches, default=0)
        if not attempt.facts.rejects_rounding or actions < self.settings.actions:
            return None
        library, version, mended = attempt.facts.rejects_rounding
        return (
            f"This {library} can crash on rounding",
            f"With {actions:,} actions, float32 probabilities can miss a sum of 1 by 1e-6, and "
            f"{library} {version} then raises an error about Simplex(). That is no divergence, "
            "and the weights are fine when it happens.",
            f"Upgrade {library} to {mended} or later.",
        )


class EmptyActionBranch(_SetupCheck):
    """A branch of the discrete action space has no actions."""

    name = "empty_action_branch"
    manual = Manual(
        "setup",
        fires_when="A discrete branch has size 0. Critical",
        remedy="Remove it",
    )
    causes = (Cause(name, leads_to=(name, "exception", "crash_loop")),)
    severity = "critical"
    needs = (need.DISCRETE_ACTIONS, need.ACTION_SPACE)

    def check(self, attempt: Setup, data: Any) -> Wording | None:
        branches = attempt.facts.action_branches
        if 0 not in branches:
            return None
        return (
            "An action branch is empty",
            f"Branch {branches.index(0)} of the action space {branches} has size 0, so there is "
            "nothing to sample from it.",
            "Remove that branch, or give it at least one action.",
        )


class MisreadActions(_SetupCheck):
    """The trainer sends the env other actions than its action space declares."""

    name = "misread_actions"
    manual = Manual(
        "setup",
        fires_when="A discrete action space does not start at 0, or a box of actions is of "
        "integers, and the trainer is known to ignore that",
        remedy="Count from 0, and shift in the env",
    )
    causes = (Cause(name, Family.SETTING, turn=-1),)
    needs = (need.DESCRIBED,)

    def check(self, attempt: Setup, data: Any) -> Wording | None:
        if attempt.facts.ignores_action_start:
            return (
                "The action space's start is ignored",
                f"The space is {attempt.config.action_space}, but the trainer counts actions from "
                "0. So some are never taken, and the env gets others that it did not declare.",
                "Declare the space from 0, and add the offset in the env's step.",
            )
        if attempt.facts.ignores_integer_actions:
            return (
                "The action space is a box of integers",
                f"The space is {attempt.config.action_space}, but the trainer draws fractions, "
                "and may learn from them cut to whole numbers.",
                "Use Discrete or MultiDiscrete, or a box of float32 that the env rounds.",
            )
        return None


class UnzeroedGradients(_SetupCheck):
    """A script's own loop does not clear its gradients between steps."""

    name = "unzeroed_gradients"
    manual = Manual(
        "setup",
        fires_when="In a plain loop, an optimiser's first or last layer has had its gradient only "
        "added to over the first steps. Not in a process group",
        remedy="Call `zero_grad()`",
    )
    causes = (Cause(name, Family.SETTING, turn=-1),)
    needs = (
        need.OWN_LOOP,
        need.points(signals.GRAD_NORM, fewest=8),
        need.blind_unless(
            lambda run: run.attempt.facts.unzeroed_weights is not None,
            "Gradients that may be sharded are not followed.",
        ),
    )

    def check(self, attempt: Setup, data: events.Config) -> Wording | None:
        if not (names := (data.facts or attempt.facts).unzeroed_weights):
            return None
        return (
            "Gradients are not cleared between steps",
            f"Each backward pass has added to the gradient of {listed(names)}, and nothing has set "
            "it back to 0. So every step applies the earlier gradients again.",
            "Call zero_grad() before each backward(), on the network that the loss is of.",
        )


class BroadcastLoss(_SetupCheck):
    """A script's own loss pairs every sample of a batch with every other."""

    name = "broadcast_loss"
    manual = Manual(
        "setup",
        fires_when="In one of a plain loop's first 200 losses, a vector of 8 or more samples "
        "becomes n × n in a product, or in a difference that is squared or the like. Only the "
        "last, elementwise steps are looked at, and not an output that is unsqueezed there",
        remedy="Give both sides one shape",
    )
    causes = (Cause(name, Family.SETTING, turn=-1),)
    needs = (
        need.OWN_LOOP,
        need.blind_unless(
            lambda run: run.attempt.facts.reads_losses,
            "No loss of PyTorch's has been seen, other than within compiled code.",
        ),
    )

    def check(self, attempt: Setup, data: events.Config) -> Wording | None:
        if not (found := (data.facts or attempt.facts).broadcast_loss):
            return None
        place, shape = found
        return (
            "A loss broadcasts over its batch",
            f"In the loss whose backward() is at {place}, a tensor of shape {tuple(shape)} becomes "
            f"{tuple(shape[:1] * 2)}. Each sample is then paired with every other's target or "
            "weight, which averages those over the batch.",
            "Find where shapes (n, 1) and (n,) meet, in the loss or in its target, and squeeze or "
            "unsqueeze one of them.",
        )


class ReplayTooLarge(_SetupCheck):
    """The replay buffer will not fit in memory once it is full."""

    name, cause = "replay_too_large", "memory_growth"
    manual = Manual(
        "setup",
        fires_when="The full replay buffer would be larger than the memory limit. The cause is "
        "`memory_growth`",
        remedy="A smaller buffer",
    )
    needs = (need.OFF_POLICY, need.DESCRIBED)

    def check(self, attempt: Setup, data: Any) -> Wording | None:
        needed, steps = attempt.facts.replay_bytes, attempt.facts.replay_steps
        limit = attempt.config.memory_limit
        if not (needed and steps and limit) or needed <= limit:
            return None
        fitting, total = int(steps * limit / needed), attempt.config.total_steps
        late = ", which is after this training is due to end" if total and total < fitting else ""
        name = attempt.name_of(Setting.REPLAY_SIZE)
        return (
            "The replay buffer cannot fit in memory",
            f"Its {steps:,} steps need {size(needed)}, and there is {size(limit)}. It takes memory "
            f"as it fills, so the process is killed by about step {number(fitting)}{late}.",
            f"Lower {name} to {number(fitting // 2)} or less, or store smaller observations.",
        )


class UnmaskedEvaluation(_SetupCheck):
    """A maskable model is evaluated without its masks."""

    name = "unmasked_evaluation"
    manual = Manual(
        "setup",
        fires_when="A model that needs masks is evaluated without them",
        remedy="Evaluate with masks",
    )
    causes = (Cause(name, leads_to=("exception", "stalled", "crash_loop")),)
    needs = (need.DISCRETE_ACTIONS, need.DESCRIBED)

    def check(self, attempt: Setup, data: Any) -> Wording | None:
        if not attempt.facts.evaluates_without_masks:
            return None
        return (
            "Evaluation ignores the action masks",
            "The evaluation lets the policy choose illegal actions. Its scores, and the "
            "best model that it saves, do not describe the policy that you train.",
            attempt.idioms.mask_evaluation,
        )


class LossyObservationDtype(_SetupCheck):
    """The env emits fractions into an integer observation space, which cuts them off."""

    name = "lossy_observation_dtype"
    manual = Manual(
        "setup",
        fires_when="One of the first 512 observations has fractions, in an integer space",
        remedy="Declare it as float32",
    )
    hears = (events.LossyDtype,)
    needs = (need.DESCRIBED,)

    def check(self, attempt: Setup, data: events.LossyDtype) -> Wording | None:
        part = f" for {data.key!r}" if data.key else ""
        example, share = data.example, data.share
        seen = ""
        if example is not None and share is not None:
            seen = (
                f" In one observation {share:.0%} of the non-zero values were: "
                f"{example:g} is stored as {int(example)}."
            )
        return (
            "Observations lose their fractions",
            f"The observation space{part} is {data.dtype}, but the env emits fractions, "
            f"which are cut off before the network learns from them.{seen}",
            "Declare the space with dtype=np.float32.",
        )


class MissingMonitor(_SetupCheck):
    """The env does not report its episodes' own rewards. rlvitals counts them itself."""

    name = "missing_monitor"
    manual = Manual(
        "setup",
        fires_when="Episodes end without `Monitor`, or it is outside a normaliser that scales "
        "rewards. `info`",
        remedy="Add `Monitor`, inside the normaliser",
    )
    hears = (events.MissingMonitor,)
    severity = "info"
    needs = (need.DESCRIBED,)

    def check(self, attempt: Setup, data: Any) -> Wording | None:
        if data.is_misplaced:
            name = attempt.idioms.normaliser
            return (
                "The logged mean reward is of normalised rewards",
                f"The episode monitor is outside {name}, so its mean moves with the normaliser's "
                "scale. The episodes shown and judged here have the env's own rewards.",
                f"Put the monitor inside {name}.",
            )
        return (
            "The env has no episode monitor",
            "Episodes end without statistics, so the trainer logs no mean reward. The episodes "
            "shown here were counted by rlvitals.",
            attempt.idioms.record_episodes,
        )
