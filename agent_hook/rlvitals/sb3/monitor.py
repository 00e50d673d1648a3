"""One `learn()` call, from the callback's start to whichever way it ends.

A callback is not told about exceptions, so the model's own methods are shadowed to see them pass.
"""

from collections.abc import Callable
from typing import Any

from rlvitals.attempt import Attempt
from rlvitals.guest import harmless
from rlvitals.probes.shadow import Shadow
from rlvitals.sb3 import failure, state
from rlvitals.sb3.instruments import Instruments

Method = Callable[..., Any]


class Monitor:
    def __init__(
        self, model: Any, attempt: Attempt, learn_locals: dict[str, Any], mirror: bool
    ) -> None:
        self.model, self.attempt = model, attempt
        self.in_rollout = False
        self._stopped_by_callback = False
        self.instruments = Instruments(model, attempt, learn_locals, mirror)
        attempt.event("state", {"at": "start", "state": state.snapshot(model)}, model.num_timesteps)
        attempt.on_end.append(self._before_end)
        methods = {
            "collect_rollouts": self._collect_rollouts,
            "train": self._train,
            "dump_logs": self._watching,
            "_dump_logs": self._watching,  # its name before SB3 2.6
        }
        self._shadow = Shadow(model, **{n: m for n, m in methods.items() if hasattr(model, n)})

    def finish(self) -> None:
        if self._stopped_by_callback:
            self.attempt.end("stopped", "a callback ended training")
        else:
            self.attempt.end()

    @harmless
    def _before_end(self, status: str, error: BaseException | None) -> None:
        self._shadow.remove()
        self.instruments.remove()
        self.attempt.event("state", {"at": "latest", "state": state.snapshot(self.model)})

    def _watching(self, method: Method, /, *args: Any, **kwargs: Any) -> Any:
        try:
            return method(*args, **kwargs)
        except BaseException as error:
            self._fail(error)
            raise

    @harmless
    def _fail(self, error: BaseException) -> None:
        self.attempt.fail(error, **failure.details(self.model, error))

    def _collect_rollouts(self, collect: Method, /, *args: Any, **kwargs: Any) -> Any:
        if "callback" in kwargs:
            kwargs["callback"] = _FirstInLine(kwargs["callback"], self.instruments)
        elif len(args) > 1:
            args = (args[0], _FirstInLine(args[1], self.instruments), *args[2:])
        self.in_rollout = True
        try:
            result = self._watching(collect, *args, **kwargs)
        finally:
            self.in_rollout = self.instruments.networks.acting = False
        self._stopped_by_callback = not getattr(result, "continue_training", result)
        return result

    def _train(self, train: Method, /, *args: Any, **kwargs: Any) -> Any:
        self.instruments.networks.training = True
        try:
            return self._watching(train, *args, **kwargs)
        finally:
            self.instruments.networks.training = False
            self.instruments.after_update()


class _FirstInLine:
    """Stands in for the user's callbacks, so the probes see each step before any of them does."""

    def __init__(self, callback: Any, instruments: Instruments) -> None:
        self._callback, self._instruments = callback, instruments
        self._locals: dict[str, Any] = {}

    def __getattr__(self, name: str) -> Any:
        return getattr(self._callback, name)

    def on_rollout_start(self) -> None:
        self._callback.on_rollout_start()
        self._instruments.networks.acting = True

    def update_locals(self, locals_: dict[str, Any]) -> None:
        self._locals = locals_
        self._callback.update_locals(locals_)

    def on_step(self) -> Any:
        self._instruments.after_env_step(self._locals)
        carry_on = self._callback.on_step()
        self._instruments.networks.acting = True
        return carry_on
