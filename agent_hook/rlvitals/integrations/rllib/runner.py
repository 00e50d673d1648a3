"""The probes in one env runner."""

import contextlib
import sys
import threading
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from torch import nn

from rlvitals.guest import harmless
from rlvitals.integrations.rllib import failure, layout
from rlvitals.integrations.rllib.overrides import Method, Overrides
from rlvitals.integrations.rllib.post import NO_HOOK, Joined, Post
from rlvitals.integrations.rllib.samples import DEFAULT_POLICY, Clock, Samples
from rlvitals.integrations.rllib.transitions import TransitionFeed
from rlvitals.probes import weights
from rlvitals.probes.layers import has_normalising_layer
from rlvitals.probes.mismatch import layer_that_differs_in_training
from rlvitals.protocol import events
from rlvitals.recording import crashes
from rlvitals.recording.writer import Invitation, Writer

# An env may fail at every step, and be made anew each time.
REPORT_SECONDS = 1.0
# An env raises this to ask for its own replacement.
_DELIBERATE = "StepFailedRecreateEnvError"

# Set on a thread of the algorithm's process while it evaluates, perhaps with the training's runner.
evaluation = threading.local()


@dataclass
class Survey:
    """Of the policies that are being trained."""

    layouts: dict[str, layout.Layout]
    has_normalising_layer: bool
    layer_that_differs_in_training: str | None
    scripted: list[str]  # the others that have no weights


def _modules(runner: Any) -> dict[str, Any]:
    module = runner.module
    return dict(module.items()) if runner.config.is_multi_agent else {DEFAULT_POLICY: module}


def is_trained(owner: Any, policy: str) -> bool:
    """`owner` is a runner or its algorithm."""
    trained = owner.config.policies_to_train
    if callable(trained):
        with contextlib.suppress(Exception):  # it may want to see a batch
            return bool(trained(policy, None))
        return True
    return trained is None or policy in trained


def _layout(runner: Any, module: Any) -> layout.Layout:
    own = runner.env.single_observation_space
    own_spaces = list(own.values()) if runner.config.is_multi_agent and own else [own]
    observed = layout.space_behind(module.observation_space, [each for each in own_spaces if each])
    try:
        distribution = module.get_exploration_action_dist_cls()
    except Exception:  # a module that chooses its own actions needs none
        distribution = None
    is_normalised = runner.config.normalize_actions
    kind = layout.kind_of(distribution)
    return layout.Layout.of(observed, module.action_space, is_normalised, kind)


def survey(runner: Any) -> Survey:
    modules = {name: each for name, each in _modules(runner).items() if is_trained(runner, name)}
    layouts = {name: _layout(runner, modules[name]) for name in sorted(modules)}
    layout.number_through(layouts)
    networks = [module for module in modules.values() if isinstance(module, nn.Module)]
    differing = filter(None, map(layer_that_differs_in_training, networks))
    scripted = [
        name
        for name, module in _modules(runner).items()
        if not (isinstance(module, nn.Module) and [*module.parameters()])
    ]
    is_normalised = any(map(has_normalising_layer, networks))
    return Survey(layouts, is_normalised, next(differing, None), scripted)


def join(
    runner: Any, attempt: Writer | Invitation, start: int, layouts: Mapping[str, layout.Layout]
) -> Joined:
    return _RunnerPost(runner, attempt, start, layouts).joined()


class _RunnerPost(Post):
    def __init__(
        self,
        runner: Any,
        attempt: Writer | Invitation,
        start: int,
        layouts: Mapping[str, layout.Layout],
    ) -> None:
        super().__init__(runner, attempt)
        self._runner, self._layouts = runner, dict(layouts)
        config, buffer, envs = runner.config, self.writer.buffer, runner.num_envs
        self._envs = envs
        self._first_env = max(0, (runner.worker_index or 0) - 1) * envs
        self._clock = Clock(
            start,
            max(1, config.num_env_runners),
            lambda: getattr(runner, "num_env_steps_sampled_lifetime", 0),
        )
        self._samples = Samples(buffer, self._clock, envs, self._layout_of)
        self._env_of = self._running_episodes()
        self._is_trained: dict[str, bool] = {}
        self._trained_setting = config.policies_to_train
        self._is_sampling = self._has_noted = False
        # Of the sample that is under way
        self._steps_in_sample, self._actions, self._done = 0, None, list[Any]()
        self._reported_at, self._unreported = -REPORT_SECONDS, 0
        # Its series are of one set of envs, and would make no sense with several writers.
        self._feed = None
        if not (config.is_multi_agent or self._first_env):
            self._feed = TransitionFeed(
                envs, buffer, lambda: self._clock.after(self._steps_in_sample)
            )
        self._overrides = Overrides(
            runner,
            sample=self._sample,
            make_env=self._make_env,
            _new_episode=self._new_episode,
            _try_env_step=self._step,
            _try_env_reset=self._reset,
        )
        if "_try_env_step" in self._overrides.missing:
            self.unmeasured["stuck envs"] = NO_HOOK

    def remove(self) -> None:
        self._overrides.remove()
        harmless(self._samples.read)()

    def _running_episodes(self) -> dict[str, int]:
        running = enumerate(getattr(self._runner, "_ongoing_episodes", ()))
        return {episode.id_: env for env, episode in running if episode is not None}

    def _layout_of(self, policy: str) -> layout.Layout | None:
        """A league adds policies, and changes which of them are trained."""
        if (setting := self._runner.config.policies_to_train) is not self._trained_setting:
            self._trained_setting, self._is_trained = setting, {}
        if policy not in self._is_trained:
            self._is_trained[policy] = is_trained(self._runner, policy)
        if self._is_trained[policy] and policy not in self._layouts:
            self._layouts[policy] = _layout(self._runner, _modules(self._runner)[policy])
        return self._layouts[policy] if self._is_trained[policy] else None

    def _sample(self, sample: Method, /, *args: Any, **kwargs: Any) -> Any:
        if getattr(evaluation, "is_running", False):
            return sample(*args, **kwargs)
        self._is_sampling, self._steps_in_sample = True, 0
        try:
            episodes = sample(*args, **kwargs)
        except Exception as error:
            self._sampling_failed(error)
            raise
        finally:
            self._is_sampling, self._done = False, []
        self._measure(episodes)
        return episodes

    @harmless
    def _measure(self, episodes: list[Any]) -> None:
        was_sound = self._samples.is_sound
        self._take(episodes)
        if was_sound and not self._samples.is_sound:
            self.flush()  # so that it is on record before the update that it spoils
        if self._samples.has_unread_outputs and not (self._has_noted or self._first_env):
            self._has_noted = True
            self.writer.note(
                "A policy does not put out the inputs of a categorical or Gaussian distribution "
                "of RLlib's, so its logits and σ are not measured."
            )

    def _take(self, episodes: list[Any]) -> None:
        env_of, self._env_of = self._env_of, self._running_episodes()
        self._samples.take(episodes, lambda each: self._first_env + env_of.get(each.id_, 0))

    def _new_episode(self, new_episode: Method, /, *args: Any, **kwargs: Any) -> Any:
        self._keep_if_done(*args)
        result = new_episode(*args, **kwargs)
        self._note_env(*args)
        return result

    @harmless
    def _keep_if_done(self, env: int = 0, episodes: Any = None, *_: object) -> None:
        if self._is_sampling and episodes and getattr(episodes[env], "is_done", False):
            self._done.append(episodes[env])

    @harmless
    def _note_env(self, env: int = 0, episodes: Any = None, *_: object) -> None:
        if self._is_sampling and episodes:
            self._env_of[episodes[env].id_] = env

    def _make_env(self, make_env: Method, /, *args: Any, **kwargs: Any) -> Any:
        """RLlib calls this while it handles an env's exception, and shows that nowhere else."""
        if self._is_sampling and isinstance(error := sys.exc_info()[1], Exception):
            self._env_is_replaced(error)
            self._steps_in_sample = 0  # as RLlib counts them
        return make_env(*args, **kwargs)

    def _step(self, step: Method, actions: Any, /, *args: Any, **kwargs: Any) -> Any:
        self._actions = actions
        result = self._call_env(step, actions, *args, **kwargs)
        if self._feed and self._is_sampling and isinstance(result, tuple):
            self._steps_in_sample += self._envs
            self._feed.after_step(result)
        return result

    def _reset(self, reset: Method, /, *args: Any, **kwargs: Any) -> Any:
        self._actions = None
        result = self._call_env(reset, *args, **kwargs)
        if self._feed and self._is_sampling:
            self._feed.after_reset(result)
        return result

    def _call_env(self, method: Method, /, *args: Any, **kwargs: Any) -> Any:
        try:
            return method(*args, **kwargs)
        except Exception as error:
            self._env_was_fatal(error)
            raise

    def _describe_env_failure(self, error: BaseException) -> events.Crash:
        crash, env = failure.describe(error, "env"), failure.env_index(error)
        if env is not None:
            crash.env_index = self._first_env + env
            if self._actions is not None:
                crash.counter = self._clock.after(self._steps_in_sample)
                crash.actions = [events.TakenAction(crash.counter, _action_in(env, self._actions))]
        return crash

    @harmless
    def _env_was_fatal(self, error: Exception) -> None:
        # For a step that failed, RLlib raises a bare RuntimeError.
        own = error if error.args else error.__cause__ or error
        failure.remember(error, self._describe_env_failure(own))

    @harmless
    def _env_is_replaced(self, error: Exception) -> None:
        if type(error).__name__ == _DELIBERATE:
            return
        if time.monotonic() < self._reported_at + REPORT_SECONDS:
            self._unreported += 1
            return
        crash = self._describe_env_failure(error)
        crash.survived, crash.unrecorded = True, self._unreported
        self._reported_at, self._unreported = time.monotonic(), 0
        self.writer.event(crash, self._clock.after(self._steps_in_sample))

    @harmless
    def _sampling_failed(self, error: Exception) -> None:
        runner, config = self._runner, self._runner.config
        # What the policy choked on is in episodes that RLlib will never hand over.
        with contextlib.suppress(Exception):  # a connector may have left them half done
            self._take(
                [*self._done, *(each for each in runner._ongoing_episodes if each is not None)]
            )
        self._samples.read()
        if crashes.ending(error)[0] != "crashed":
            return
        crash = failure.recall(error)[0] or failure.describe(error, "rollout")
        networks = [each for each in _modules(runner).values() if isinstance(each, nn.Module)]
        parameters = [weight for network in networks for weight in network.parameters()]
        crash.weights_finite = weights.digested(parameters, None).finite
        failure.remember(error, crash, is_reported=self.is_remote)
        if self.is_remote:
            crash.survived = config.restart_failed_env_runners or config.ignore_env_runner_failures
            self.writer.event(crash, self._clock.step)
            self.flush()


def _action_in(env: int, actions: Any) -> Any:
    """Several agents' come as a list by env, and one agent's as a nest of arrays."""
    if isinstance(actions, dict):
        return {key: _action_in(env, part) for key, part in actions.items()}
    if isinstance(actions, tuple):
        return [_action_in(env, part) for part in actions]
    return actions[env]
