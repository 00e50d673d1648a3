"""One attempt at training a policy. Its steps are those that its collectors have taken."""

import re
import time
import weakref
from pathlib import PurePath
from traceback import FrameSummary
from typing import Any

from torch import Tensor

from rlvitals.integrations import attaching
from rlvitals.integrations.ding import description
from rlvitals.integrations.ding.envs import Envs, count_steps
from rlvitals.integrations.ding.outputs import Outputs
from rlvitals.integrations.taps import Taps
from rlvitals.integrations.watch import (
    INPUTS,
    LOSSES,
    NETWORKS,
    OUTPUTS,
    SETTINGS,
    STATE,
    Watch,
    optimizers_in,
)
from rlvitals.protocol import events, signals
from rlvitals.protocol.facts import Facts
from rlvitals.recording import crashes

# Offline, what the policy logs is averaged over this many updates, and otherwise over a cycle's.
UPDATES_IN_A_MEAN = 20
_WORKERS_FRAME = re.compile(r'^  File "(.*)", line (\d+), in (.*)\n((?:    .*\n)*)', re.MULTILINE)


def _raised_in_worker(message: str) -> dict[str, str]:
    """An env in another process sends its error with the traceback as the message."""
    frames = [*_WORKERS_FRAME.finditer(message)]
    if not (frames and message.startswith("\nEnv Process Exception:")):
        return {}
    stack = [FrameSummary(each[1], int(each[2]), each[3], lookup_line=False) for each in frames]
    return {"message": message[frames[-1].end() :], "place": crashes.place(stack)}


class Training:
    def __init__(self, policy: Any, manager: Any, step: int, part: str, taps: Taps) -> None:
        self.step, self.manager, self._policy = step, manager, policy
        self._logged: dict[str, list[float]] = {}
        self._updates = self._fresh_steps = 0
        self._evaluating_since: float | None = None
        self._epsilon: float | None = None
        replay = taps.guard(STATE, description.replay_buffer)(policy)
        self._replay = None if replay is None else weakref.ref(replay)
        config = events.Config()
        whole = taps.guard(SETTINGS, description.whole_config)(policy) or {}
        taps.guard(SETTINGS, description.describe)(config, policy, manager, whole)
        facts, name = config.facts or Facts(), whole.get("exp_name")
        attempt = attaching.begin(
            config,
            description.SOURCE,
            step,
            stem=PurePath(name).as_posix().strip("/")[-150:] if name else None,
            part=part,
            continues=bool(name),
            workers=self._pids,
        )
        attempt.on_end.append(self._before_end)
        self.watch = watch = Watch(attempt, taps, lambda: self.step, self._complete)
        self._outputs = taps.guard(OUTPUTS, Outputs)(watch, facts, policy, "reward_model" in whole)
        self._envs = Envs(watch, facts)
        if self._outputs:
            self._outputs.hidden.inputs_vary = lambda: self._envs.has_varied
        if manager is None:
            taps.give_up(INPUTS, "no env manager was seen to collect, so steps are updates")
        self._take_log = taps.guard(LOSSES, self._add_logged)
        taps.guard(NETWORKS, self._watch_networks)()
        taps.guard(STATE, watch.open)()

    def _pids(self) -> list[int]:
        workers = getattr(self.manager, "__dict__", {}).get("_subprocesses") or {}
        return [process.pid for process in list(workers.values())]

    def _watch_networks(self) -> None:
        model, actor = self._policy._model, description.actor_of(self._policy)
        acting: list[Tensor] = [
            w for name, w in actor.named_parameters() if not name.endswith("log_sigma_param")
        ]
        named = list(model.named_parameters())
        self.watch.watch_networks(model, acting, optimizers_in(self._policy), named)

    def _complete(self, state: events.Snapshot) -> None:
        if isinstance(alpha := vars(self._policy).get("_alpha"), Tensor):
            state.ent_coef = float(alpha.detach().mean())
        if self._replay and (replay := self._replay()) is not None:
            state.replay_buffer = int(replay.count())
        state.exploration_rate = self._epsilon

    def before_acting(self, is_evaluation: bool, epsilon: object) -> None:
        if type(epsilon) is float and epsilon >= 0:
            if self._epsilon is None:
                # It follows the counter, so this is also what it was at the checkpoint.
                now = events.Snapshot(exploration_rate=epsilon)
                self.watch.attempt.event(events.State("settled", now, epsilon), self.step)
            self._epsilon = epsilon
        if is_evaluation:
            self._evaluating_since = time.perf_counter()
        elif self._outputs:
            self._outputs.begin_acting()

    def after_acting(self) -> None:
        if self._outputs:
            self._outputs.end_acting()

    def before_step(self, manager: Any, actions: Any) -> None:
        if self._updates:
            self._end_cycle()
            self.watch.pace.end_cycle()
        self._envs.before_step(manager, actions)

    def after_step(self, timesteps: Any, seconds: float, is_evaluation: bool) -> None:
        if is_evaluation:
            if self._evaluating_since is not None:
                self.watch.pace.callbacks += time.perf_counter() - self._evaluating_since
            return
        steps = count_steps(timesteps)
        self.step, self._fresh_steps = self.step + steps, self._fresh_steps + steps
        self.watch.pace.env += seconds
        self._envs.after_step(timesteps)
        self.watch.hub.drain_if_due()

    def before_update(self) -> None:
        self._envs.flush()
        self.watch.begin_update()
        if self._outputs:
            self._outputs.begin_update(self._fresh_steps)
        self._fresh_steps = 0

    def after_update(self, logged: Any) -> None:
        if self._outputs:
            self._outputs.end_update()
        self._take_log(logged)
        self._updates += 1
        if self.manager is None:
            self.step += 1
            if self._updates >= UPDATES_IN_A_MEAN:
                self._end_cycle()
        self.watch.end_update()

    def _add_logged(self, logged: Any) -> None:
        for minibatch in logged if isinstance(logged, list) else [logged]:
            for key, value in minibatch.items():
                if isinstance(value, Tensor):  # one on a GPU would have to be waited for
                    value = value.item() if value.is_cpu and value.numel() == 1 else None
                if isinstance(value, int | float):
                    self._logged.setdefault(key, []).append(value)

    def _end_cycle(self) -> None:
        """Under the tags of DI-engine's own log, which has only some of the updates."""
        logged, self._logged, self._updates = self._logged, {}, 0
        means = {key: sum(values) / len(values) for key, values in logged.items()}
        row = {f"learner_step/{key}_avg": mean for key, mean in means.items()}
        if "total_loss" in means:
            row[signals.TOTAL_LOSS] = means["total_loss"]
        self.watch.log(row)

    def fail(self, error: BaseException, phase: str) -> None:
        self._envs.flush()
        self.watch.fail(error, phase, **_raised_in_worker(crashes.message_of(error)))

    def _before_end(self, *_: object) -> None:
        self._envs.flush()
        self._end_cycle()
        if self._outputs:
            self._outputs.end_acting()
            self._outputs.end_update()
