"""`rlvitals.learn`: `model.learn` that carries on after a crash."""

import math
import operator
from collections.abc import Callable
from typing import Any, TypeVar

from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.type_aliases import MaybeCallback

from rlvitals.guest import harmless, say
from rlvitals.integrations.sb3 import failure, finite, good_state, repair, state
from rlvitals.integrations.sb3.callback import among, with_ours
from rlvitals.integrations.sb3.finite import NonFiniteError
from rlvitals.recording import crashes
from rlvitals.recording.shelf import Kept

Model = TypeVar("Model", bound=BaseAlgorithm)

# An env that fails at random will now and then break several rollouts in a row. That counts for
# this much of a failure, if the rollout had got at least this far.
BAD_LUCK, BAD_LUCK_ROLLOUT_SHARE = 0.2, 0.1
# With a replay buffer no step is lost, and so this many are progress.
OFF_POLICY_PROGRESS_STEPS = 10


def learn(
    model: Model,
    total_timesteps: int,
    callback: MaybeCallback = None,
    *,
    make_env: Callable[[], Any] | None = None,
    max_failures: int = 5,
    reset_num_timesteps: bool = True,
    **learn_kwargs: Any,
) -> Model:
    """Train as ``model.learn`` does, and recover from exceptions and non-finite values.

    After a crash it resets the envs, drops the broken rollout and any non-finite transitions, and
    rolls back bad weights to those from before the fault began. The step count, schedules and
    episode window carry on, and training ends where it would have without the crash.

    :param callback: As for ``model.learn``. A `VitalsCallback` is added if there is none.
    :param make_env: Builds the envs anew, as many as the model has. It is needed to replace the
        dead workers of a ``SubprocVecEnv``, and is used when a reset does not help.
    :param max_failures: Give up after this many crashes in a row without progress, by raising
        the first of them.
    :param learn_kwargs: Passed on to ``model.learn``.
    """
    if operator.index(max_failures) < 1:
        raise ValueError(f"max_failures must be 1 or more, not {max_failures}")
    if make_env is not None and not callable(make_env):
        raise TypeError(f"make_env must be a function that builds the envs, not {make_env!r}")
    callbacks = with_ours(callback)
    start = 0 if reset_num_timesteps else model.num_timesteps
    supervisor = _Supervisor(model, start, int(total_timesteps), make_env, max_failures)
    for ours in among(callbacks):
        ours._supervisor = supervisor
    try:
        supervisor.run([supervisor, *callbacks], reset_num_timesteps, learn_kwargs)
    finally:
        for ours in among(callbacks):
            ours._supervisor = None
    return model


class _Supervisor(BaseCallback):
    """First among the callbacks, so that no other saves or evaluates what it is about to refuse."""

    model: Any

    def __init__(
        self,
        model: Any,
        start: int,
        steps: int,
        make_env: Callable[[], Any] | None,
        max_failures: int,
    ) -> None:
        super().__init__()
        self.model, self._make_env, self._max_failures = model, make_env, max_failures
        self.reached_total = False
        self._total = start + steps
        self._rollout = model.n_steps * model.n_envs if hasattr(model, "rollout_buffer") else 0
        # SB3 always finishes its last rollout. After a crash, rollouts end at other steps.
        every = getattr(model, "train_freq", None)
        by_steps = every.frequency * model.n_envs if every and every.unit.value == "step" else 0
        self._period = self._rollout or by_steps
        self._natural_end = self._period and start + math.ceil(steps / self._period) * self._period
        self._keeper = good_state.keeper_of(model)
        self._started = self._has_learnt = False
        self._first_step = self._rollouts = self._crashes = 0
        self._rolled_back_to = -1
        self._tried: list[Kept] = []
        self._failures = 0.0
        self._failed_envs: set[int | None] = set()
        self._first_error: Exception | None = None
        self._judged: tuple[BaseException, str | None, bool] | None = None

    def run(self, callbacks: list[BaseCallback], reset: bool, options: dict[str, Any]) -> None:
        model = self.model
        self._keeper.begin(model, state.weights(model).digest)
        self._drop_bad_transitions()
        while True:
            self._first_step, self._rollouts = 0 if reset else model.num_timesteps, 0
            try:
                model.learn(
                    self._total - self._first_step,
                    callback=list(callbacks),
                    reset_num_timesteps=reset,
                    **options,
                )
                break
            except Exception as error:
                latest = error
            # Outside the handler, or Python would show the first error as raised by the last.
            self._recover(latest)
            reset = reset and not self._started and not model.num_timesteps
        ran_out = self.reached_total or self._first_step >= self._total
        if self._first_error and ran_out and not (self._has_learnt or self._made_progress()):
            raise self._first_error  # every step was spent on rollouts that broke

    # Deciding

    def _made_progress(self) -> bool:
        if self._rollout:
            return self._rollouts > 1
        return bool(self.model.num_timesteps - self._first_step >= OFF_POLICY_PROGRESS_STEPS)

    def will_retry(self, error: BaseException) -> bool:
        return self._judge(error)[0] is None

    def _judge(self, error: BaseException) -> tuple[str | None, bool]:
        """Why to give up, if we must, and whether to roll back. The monitor asks first."""
        if self._judged and self._judged[0] is error:
            return self._judged[1:]
        model, phase, good = self.model, failure.phase(error), self._keeper.state
        roll_back = repair.weights_are_bad(model, error, phase)
        progress = self._made_progress()
        if roll_back and good:
            progress = progress and good.updates > self._rolled_back_to
        elif phase == "update" and not self._rollout:
            progress = progress and self._rollouts > 2 and model._n_updates > 0
        if progress:
            self._failures, self._first_error, self._has_learnt = 0.0, None, True
            self._failed_envs.clear()
        steps = model.num_timesteps - self._first_step
        unlucky = phase == "env" and 0 < BAD_LUCK_ROLLOUT_SHARE * self._rollout <= steps
        # Envs that wear out at one age fail one after another, and then all is well again.
        env = failure.env_index(error) if phase == "env" else None
        if env is None or env in self._failed_envs or not self._failed_envs:
            self._failures += BAD_LUCK if unlucky else 1
        self._failed_envs.add(env)
        obstacle = None
        if not self._started and phase != "env":
            obstacle = "training could not begin"
        elif self._failures > self._max_failures - BAD_LUCK / 2:
            obstacle = "it keeps crashing without progress"
        elif roll_back and good is None:
            obstacle = "there are no good weights to go back to"
        elif self._make_env is None and repair.workers_are_broken(model, error, phase):
            obstacle = "an env worker has died, and without make_env it cannot be replaced"
        self._judged = (error, obstacle, roll_back)
        return obstacle, roll_back

    # Repairing

    def _recover(self, error: Exception) -> None:
        model, phase = self.model, failure.phase(error)
        obstacle, roll_back = self._judge(error)
        again, self._first_error = self._first_error is not None, self._first_error or error
        self._crashes += 1
        for other in getattr(self.locals.get("callback"), "callbacks", ()):
            if bar := getattr(other, "pbar", None):  # SB3 closes it only at a clean end
                bar.close()
        done, good = [], self._keeper.state
        normaliser = model.get_vec_normalize_env()
        if roll_back and good:
            if earlier := self._before_the_drift():
                good = earlier
                if normaliser is not None and good.normaliser:
                    good.restore_normaliser(normaliser)
            good.restore_weights(model)
            self._rolled_back_to = good.updates
            why = ", since the later ones had been going wrong" if earlier else ""
            done.append(f"rolled back to the weights of step {good.step:,}{why}")
            if dropped := self._drop_bad_transitions():
                done.append(f"dropped {dropped:,} non-finite transitions")
        poisoned = normaliser is not None and not good_state.normaliser_is_finite(normaliser)
        if poisoned and good and good.normaliser:
            good.restore_normaliser(normaliser)
            done.append("restored the normaliser")
        if obstacle:
            say(f"giving up at step {model.num_timesteps:,}: {obstacle}")
            raise self._first_error
        reset_failed = again and phase == "env" and not self._made_progress()
        if self._make_env and (reset_failed or repair.workers_are_broken(model, error, phase)):
            repair.rebuild_envs(model, self._make_env)
            done.append("rebuilt the envs")
        else:
            done.append("reset the envs")
        repair.break_off_episodes(model)
        message = crashes.message_of(error).strip().partition("\n")[0][:200]
        name = "FloatingPointError" if isinstance(error, NonFiniteError) else type(error).__name__
        say(f"{name} at step {model.num_timesteps:,} ({message}): {', '.join(done)}; carrying on")

    @harmless
    def _before_the_drift(self) -> good_state.GoodState | None:
        """Where a fault has built up, the last finite weights would only fail again."""
        if (shelf := self._keeper.shelf) is None:
            return None
        shelf.wait_for_verdict()
        if (target := shelf.before_the_drift()) is None:
            return None
        # A run can go on learning long after a fault began. That is worth one try.
        best = shelf.best
        if best and best not in self._tried and best.is_clearly_above(target):
            target = best
            self._tried.append(best)
        if not target.path.exists():  # another training has needed the room
            return None
        shelf.forget_after(target)
        return good_state.GoodState.read(target)

    def _drop_bad_transitions(self) -> int:
        buffer = getattr(self.model, "replay_buffer", None)
        return 0 if buffer is None else repair.drop_nonfinite_transitions(buffer)

    # Watching

    def _on_training_start(self) -> None:
        self._started = True

    def _on_rollout_start(self) -> None:
        self._rollouts += 1
        if self._rollouts == 1 and (problem := finite.bad_input(self.model, self.model._last_obs)):
            raise NonFiniteError(f"{problem}, from its reset")

    def _on_step(self) -> bool:
        if problem := finite.bad_step(self.model, self.locals):
            raise NonFiniteError(problem)
        if self._crashes and self._natural_end and self.num_timesteps >= self._natural_end:
            self.reached_total = (self.num_timesteps - self._first_step) % self._period > 0
        return not self.reached_total

    def _on_rollout_end(self) -> None:
        if self._keeper.is_due(self.model):
            self._check_weights()

    def _on_training_end(self) -> None:
        self._check_weights()

    def _check_weights(self) -> None:
        """DQN and TD3 raise nothing on NaN weights."""
        self._keeper.renew(self.model)
        if self._keeper.spoilt:
            raise NonFiniteError("the weights or the optimiser's state are not finite", "update")
