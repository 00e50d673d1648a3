"""The run of one behaviour. Its steps are the trainer's own, as in TensorBoard and checkpoints."""

from collections.abc import Callable, Iterable
from typing import Any

from torch import nn

from rlvitals.integrations import attaching
from rlvitals.integrations.mlagents import description
from rlvitals.integrations.mlagents.acting import Acting
from rlvitals.integrations.mlagents.agents import Agents
from rlvitals.integrations.mlagents.updates import Updates
from rlvitals.integrations.taps import Taps
from rlvitals.integrations.watch import (
    EPISODES,
    INPUTS,
    LOSSES,
    NETWORKS,
    OUTPUTS,
    SETTINGS,
    STATE,
    Watch,
    optimizers_in,
)
from rlvitals.protocol import events
from rlvitals.protocol.facts import Facts

SUMMARIES = "its own statistics"
NEW_LESSON = "Its curriculum has moved on, and a fall in reward is measured only within a lesson."
# For the server to find an empty branch, and say so, before the first action fails on it.
VERDICT_SECONDS = 3.0


class Behaviour:
    def __init__(
        self,
        controller: Any,
        env_manager: Any,
        trainer: Any,
        taps: Taps,
        workers: Callable[[], Iterable[int]],
    ) -> None:
        # In self-play one trainer wraps another, and each team acts on a copy of its policy.
        self._trainer, self._learner = trainer, getattr(trainer, "trainer", trainer)
        self._is_self_play = self._learner is not trainer
        self._taps, self._optimizer, self._paced = taps, None, 0
        config = events.Config(env=trainer.brain_name)
        agents = taps.guard(SETTINGS, _count_agents)(env_manager, trainer) or 1
        taps.guard(SETTINGS, description.describe)(config, self._learner, agents)
        self._facts = config.facts or Facts()
        self._facts.plays_itself = self._is_self_play
        attempt = attaching.begin(
            config,
            description.SOURCE,
            self._step(),
            stem=controller.run_id,
            part=trainer.brain_name,
            continues=True,
            workers=workers,
        )
        self.watch = watch = Watch(attempt, taps, self._step, self._complete)
        self._updates = taps.guard(LOSSES, Updates)(watch, self._facts, self._learner)
        self._acting = Acting(watch, self._facts)
        self._agents = taps.guard(INPUTS, Agents)(watch, self._facts, self._learner, self._acting)
        taps.guard(NETWORKS, self._follow_optimizer)()
        taps.guard(STATE, watch.open)()
        taps.tap(self._learner, "_checkpoint", STATE, before=watch.note_saved)
        taps.tap(trainer.stats_reporter, "write_stats", SUMMARIES, before=self._take_summary)
        if 0 in self._facts.action_branches:
            attempt.flush(VERDICT_SECONDS)

    def _step(self) -> int:
        return int(self._learner.get_step)

    @property
    def is_done(self) -> bool:
        return not self._learner.should_still_train

    def has(self, part: object) -> bool:
        """Whether that is its trainer, or one of its teams' policies."""
        policies = getattr(self._trainer, "policies", {}).values()
        return any(part is own for own in (self._trainer, self._learner, *policies))

    def add_teams(self, managers: dict[str, Any]) -> None:
        self._taps.guard(NETWORKS, self._follow_optimizer)()
        for team, manager in managers.items():
            is_learning = self._learning_test(team)
            self._taps.guard(OUTPUTS, self._acting.tap)(manager.policy, is_learning)
            if self._agents:
                # Against itself, a policy's mean return says nothing of its skill.
                self._agents.tap(manager, is_learning, has_curve=not self._is_self_play)
        if self._is_self_play:
            self._taps.give_up(EPISODES, "in self-play, see Self-play/ELO")

    def _learning_test(self, behavior_id: str) -> Callable[[], bool]:
        """An opponent plays on old weights, and nothing is learnt from what it sees."""
        if not self._is_self_play:
            return lambda: True
        team = int(behavior_id.partition("?team=")[2] or 0)
        return lambda: bool(self._trainer._learning_team == team)

    def _follow_optimizer(self) -> None:
        """Without self-play, each new team replaces it."""
        if (optimizer := self._learner.optimizer) is self._optimizer:
            return
        self._optimizer, actor = optimizer, self._learner.policy.actor
        held = [("actor", actor), *vars(optimizer).items()]
        named = [
            parameter
            for name, module in reversed(held)
            if isinstance(module, nn.Module)
            for parameter in module.named_parameters(name.strip("_"))
        ]
        acting = [
            weight
            for name, weight in actor.named_parameters()
            if name.startswith(("network_body.", "action_model."))
            and not name.endswith("log_sigma")
        ]
        self.watch.watch_networks(actor, acting, optimizers_in(optimizer), named)
        if self._updates:
            self._updates.tap(optimizer)

    def after_step(self, is_alone: bool) -> None:
        """Where behaviours take turns, or a thread learns, no time can be put down to a step."""
        updates = self._updates.count if self._updates else 0
        if is_alone and not self._trainer.threaded and updates != self._paced:
            self._paced = updates
            self.watch.pace.end_cycle()
        self.watch.hub.drain_if_due()

    def note_lesson(self, lesson: int) -> None:
        if lesson != self._facts.lesson:
            self._facts.lesson = lesson
            self.watch.tell(events.Config(facts=self._facts))
            self.watch.tell(events.Note(NEW_LESSON))

    def _complete(self, state: events.Snapshot) -> None:
        learner = self._learner
        if self._facts.has_replay_buffer:
            state.replay_buffer = int(learner.update_buffer.num_experiences)
            tuned = learner.optimizer._log_ent_coef
            logarithm = tuned.continuous if self._facts.action_box else tuned.discrete
            state.ent_coef = float(logarithm.detach().exp().mean())
            state.ent_coef_fresh = abs(state.ent_coef / learner.optimizer.init_entcoef - 1) < 1e-6

    def _take_summary(self, step: int) -> None:
        reporter = self._trainer.stats_reporter
        with reporter.lock:
            gathered = [key for key, got in reporter.stats_dict[reporter.category].items() if got]
            values = {
                key: float(reporter.get_stats_summaries(key).aggregated_value) for key in gathered
            }
        # That of a kind of action which the behaviour lacks is NaN, or never moves.
        if not self._facts.action_branches:
            values.pop("Policy/Discrete Entropy Coeff", None)
        if not self._facts.action_box:
            values.pop("Policy/Continuous Entropy Coeff", None)
        if self._is_self_play:  # or they would be taken for the reward curve
            values = {_in_self_play(key): value for key, value in values.items()}
        self.watch.log(values, step)


def _in_self_play(tag: str) -> str:
    is_curve = tag.endswith(("Cumulative Reward", "Episode Length"))
    return tag.replace("Environment/", "Self-play/") if is_curve else tag


def _count_agents(env_manager: Any, trainer: Any) -> int:
    """Those that ask for a decision at the start."""
    return sum(
        len(decisions)
        for step in env_manager.first_step_infos
        for behavior_id, (decisions, _) in step.current_all_step_result.items()
        if behavior_id.partition("?")[0] == trainer.brain_name
    )
