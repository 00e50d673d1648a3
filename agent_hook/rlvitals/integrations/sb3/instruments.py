"""All the probes of one `learn()` call, behind the few moments at which they need telling."""

import time
from collections import deque
from functools import partial
from itertools import compress
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space
from torch import nn

from rlvitals.guest import harmless, report_fault, say_once
from rlvitals.integrations.sb3 import description
from rlvitals.integrations.sb3.dtypes import DtypeCheck
from rlvitals.integrations.sb3.episodes import EpisodeProbe
from rlvitals.integrations.sb3.logs import LogProbe
from rlvitals.integrations.sb3.networks import NetworkTaps
from rlvitals.integrations.sb3.normaliser import growths
from rlvitals.integrations.sb3.off_policy import OffPolicyTaps
from rlvitals.integrations.sb3.on_policy import OnPolicyTaps
from rlvitals.probes.compiled import eager
from rlvitals.probes.envs import EnvProbe
from rlvitals.probes.hub import Hub
from rlvitals.probes.inputs import InputProbe
from rlvitals.probes.mismatch import OverwriteCheck
from rlvitals.probes.movement import MovementProbe
from rlvitals.probes.normalisers import NormaliserProbe
from rlvitals.probes.pace import PaceProbe, SpeedProbe
from rlvitals.probes.shadow import Direct, Method, Shadow
from rlvitals.protocol import events, signals
from rlvitals.recording import crashes
from rlvitals.recording.attempt import Attempt
from rlvitals.recording.buffer import Buffer
from rlvitals.recording.memory import MemoryProbe


class Instruments:
    def __init__(
        self,
        model: Any,
        attempt: Attempt,
        learn_locals: dict[str, Any],
        mirror: bool,
        was_reset: bool,
    ) -> None:
        self._model, self._attempt, env = model, attempt, model.env
        self._normaliser = model.get_vec_normalize_env()
        self._noted = 0
        self.actions: deque[tuple[int, Any]] = deque(maxlen=crashes.REMEMBERED_ACTIONS)
        self.hub = hub = Hub(attempt.buffer, lambda: model.num_timesteps)

        workers = description.worker_ids(env)
        memory = MemoryProbe(attempt.buffer, lambda: workers)
        config = description.describe(model, learn_locals.get("callback"))
        attempt.buffer.add_row(model.num_timesteps, {})  # starts the clock
        config.memory_limit = memory.limit
        if config.facts:
            config.facts.trains_in_parts = not learn_locals.get("reset_num_timesteps", True)
        attempt.describe(config)
        attempt.on_tick += [hub.drain_if_overdue, memory.sample]

        bounds = description.action_bounds(model.action_space)
        envs = EnvProbe(env.num_envs)
        self.inputs = InputProbe(hub, _scales(model), bounds, envs)
        raw = self._normaliser.old_obs if self._normaliser else None
        self.inputs.check_first(model.num_timesteps, model._last_obs, raw)
        self._leaps: NormaliserProbe | None = None
        if self._normaliser and config.facts:
            shapes = config.facts.observation_shapes
            self._leaps = NormaliserProbe(hub, partial(growths, self._normaliser, shapes))
            hub.probes.append(self._leaps)
        is_misled = description.monitors_normalised_rewards(env)
        self.episodes = EpisodeProbe(env, was_reset, description.is_monitored(env), is_misled)
        self._dtypes = DtypeCheck(env, hub.counter)
        self._logs = LogProbe(model, hub, mirror)
        self.log = self._logs.add
        self.networks = _taps_for(model, hub)
        self.networks.attach()
        self.networks.hidden.inputs_vary = lambda: envs.has_varied
        self._overwrites, self.pace = OverwriteCheck(hub), PaceProbe(hub)
        self._movement = MovementProbe(
            hub,
            lambda: {"": description.policy_weights(model)},
            lambda: self.networks.optimizers().values(),
        )
        self._env_shadow = Shadow(env, step=Direct(self._timing))
        hub.probes += [self._overwrites, self._movement, self.pace, _SpeedAndReplay(hub, model)]
        # Inputs first: where a fault shows in several places at one step, they are its cause.
        hub.probes = [self.inputs, *hub.probes, self.episodes, self._dtypes, self._logs, self]

    def _timing(self, step: Method) -> Method:
        pace, clock = self.pace, time.perf_counter

        def timed(*args: Any, **kwargs: Any) -> Any:
            started = clock()
            result = step(*args, **kwargs)
            pace.env += clock() - started
            return result

        return timed

    def after_env_step(self, step_locals: dict[str, Any]) -> None:
        """With the local variables of `collect_rollouts`."""
        if "new_obs" not in step_locals:
            return
        try:  # not `harmless`, whose own call costs as much as all this
            step, observation = self._model.num_timesteps, step_locals["new_obs"]
            rewards, actions = step_locals["rewards"], step_locals["actions"]
            self.actions.append((step, np.array(actions)))  # a copy lets the tensor behind it go
            normaliser = self._normaliser
            raw = normaliser and (normaliser.old_obs, normaliser.old_reward)
            if self.episodes.counting:
                self.episodes.count(raw[1] if raw else rewards)
            terminal = truncated = None
            if any(dones := np.asarray(step_locals["dones"]).tolist()):
                terminal, truncated = self._end_episodes(step, dones, step_locals["infos"])
            self.inputs.add(step, observation, rewards, actions, raw, terminal, truncated)
            if self._overwrites.left > 0:
                self._overwrites.check(self._model._last_obs, observation)
            if self._dtypes.left > 0:
                self._dtypes.check(observation)
            self.hub.drain_if_due()
        except Exception as error:
            report_fault("the env's tap", error)

    def _end_episodes(
        self, step: int, dones: list[Any], infos: Any
    ) -> tuple[dict[int, Any], dict[int, bool]]:
        """By env, the last observation and whether the episode was cut short."""
        terminal, truncated = {}, {}
        for env in compress(range(len(dones)), dones):
            info = infos[env]
            self.episodes.finish(step, env, info)
            truncated[env] = bool(info.get("TimeLimit.truncated"))
            if (last := info.get("terminal_observation")) is not None:
                terminal[env] = last
        return terminal, truncated

    @harmless
    def between_cycles(self) -> None:
        """Before each rollout too, since an update that is due may never be called."""
        if self._leaps:
            self._leaps.look()
        if self._model.num_timesteps > getattr(self._model, "learning_starts", -1):
            self._movement.look()
            self.pace.end_cycle()

    def after_update(self) -> None:
        self._logs.take("train/")
        self.between_cycles()

    @harmless
    def remove(self) -> None:
        """Take out every hook, and hand over what is still held."""
        self.networks.remove()
        self._env_shadow.remove()
        self._dtypes.remove()
        self._logs.remove()
        self.episodes.trust_own_count()
        self.hub.drain()
        self._attempt.buffer.add_row(self._model.num_timesteps, {})

    def drain(self, out: Buffer) -> None:
        if len(self.networks.unmeasured) > self._noted:
            self._noted = len(self.networks.unmeasured)
            policy = eager(self._model.policy).__class__.__name__
            text = f"Not measured in this {policy}: {'; '.join(self.networks.unmeasured)}."
            out.add_event(events.Note(text))
            say_once(text, text)


class _SpeedAndReplay(SpeedProbe):
    def __init__(self, hub: Hub, model: Any) -> None:
        super().__init__(hub)
        self._model = model

    def readings(self, speed: float) -> dict[str, list[np.float32]]:
        readings = super().readings(speed)
        if (buffer := getattr(self._model, "replay_buffer", None)) is not None:
            readings[signals.REPLAY_MEMORY] = [np.float32(_filled_bytes(buffer))]
        return readings


def _taps_for(model: Any, hub: Hub) -> NetworkTaps:
    if isinstance(model.policy, nn.Module):
        has_buffer = getattr(model, "rollout_buffer", None) is not None
        if has_buffer and hasattr(model.policy, "evaluate_actions"):
            return OnPolicyTaps(model, hub)
        if getattr(model, "replay_buffer", None) is not None:
            return OffPolicyTaps(model, hub)
    return NetworkTaps(model, hub)


def _scales(model: Any) -> dict[str, float]:
    """Images reach the network divided by 255, and discrete observations as one-hot vectors."""
    scales = {}
    for key, space in description.observation_parts(model.observation_space).items():
        if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
            scales[key] = 0.0
        elif getattr(model.policy, "normalize_images", True) and is_image_space(space):
            scales[key] = 1 / 255
    return scales


def _filled_bytes(buffer: Any) -> float:
    """The system gives a replay buffer its pages only as it fills, which looks like a leak."""
    return float(description.replay_bytes(buffer) * buffer.size() / buffer.buffer_size)
