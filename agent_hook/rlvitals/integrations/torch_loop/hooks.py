"""Notice that a script means to train. Until it does, nothing else is imported or hooked."""

import functools
import os
import sys
import weakref
from collections.abc import Callable
from types import FrameType, ModuleType
from typing import TYPE_CHECKING, Any

from rlvitals.guest import harmless, say_once
from rlvitals.integrations import patching
from rlvitals.integrations.patching import patch

if TYPE_CHECKING:
    from rlvitals.integrations.torch_loop.loop import Loop

Method = Callable[..., Any]

# What these make is for their own integrations to watch.
_FRAMEWORKS = {
    "stable_baselines3": ("stable_baselines3.", "sb3_contrib.", "sbx."),
    "ray": ("ray.rllib.",),
    "mlagents": ("mlagents.",),
    "ding": ("ding.",),
}

_loop: "Loop | None" = None
_noted: "weakref.WeakValueDictionary[int, Any]" = weakref.WeakValueDictionary()  # optimisers


def on_torch(torch: ModuleType) -> None:
    if hasattr(torch.optim.Optimizer, "register_step_pre_hook"):
        patch(torch.optim.Optimizer, "__init__", _make_optimizer)
        patch(torch.optim.Optimizer, "__setstate__", _restore_optimizer)
        patch(sys.modules["multiprocessing.process"].BaseProcess, "_bootstrap", _run_process)
    else:
        note = f"PyTorch {torch.__version__} is older than 2.0, so its networks are not measured."
        patching.unknown["torch"] = note
        say_once(note, note)


def on_optax(optax: ModuleType) -> None:
    patch(optax, "apply_updates", _apply_updates)
    for name in ("adam", "adamw", "rmsprop", "sgd"):
        patch(optax, name, _prepare)


def on_summary_writer(module: ModuleType) -> None:
    writer = module.SummaryWriter
    patch(writer, "__init__", _prepare)
    patch(writer, "add_scalar" if hasattr(writer, "add_scalar") else "scalar", _add_scalar)


def on_ray_train(module: ModuleType) -> None:
    patch(module.ThreadRunner, "run", _run_job)


def on_envs(_: ModuleType) -> None:
    if _loop:
        _loop.hook_envs()


@harmless
def _expect_training() -> "Loop | None":
    global _loop
    known = sum((_FRAMEWORKS[name] for name in _FRAMEWORKS.keys() - patching.unknown.keys()), ())
    frame: FrameType | None = sys._getframe()
    while frame and not str(frame.f_globals.get("__name__")).startswith(known):
        frame = frame.f_back
    if frame or patching.is_left_to_framework:
        return None
    if _loop is None:
        from rlvitals.integrations.torch_loop.loop import Loop

        _loop = Loop()
    return _loop


def _make_optimizer(make: Method, optimizer: Any, /, *args: Any, **kwargs: Any) -> None:
    make(optimizer, *args, **kwargs)
    _note(optimizer)


def _restore_optimizer(restore: Method, optimizer: Any, /, *args: Any, **kwargs: Any) -> None:
    """A worker is sent its optimiser. A copy that is made during a training may never be used."""
    restore(optimizer, *args, **kwargs)
    if id(optimizer) not in _noted and not (_loop and _loop.is_training):
        _note(optimizer)


@harmless
def _note(optimizer: Any) -> None:
    _noted[id(optimizer)] = optimizer
    if loop := _expect_training():
        _hook_optimizers()
        loop.on_optimizer(optimizer)


@functools.cache
def _hook_optimizers() -> None:
    from torch.optim.optimizer import (
        register_optimizer_step_post_hook,
        register_optimizer_step_pre_hook,
    )

    from rlvitals.integrations.torch_loop import env_hooks
    from rlvitals.probes.captures import hook_captures
    from rlvitals.probes.compiled import is_traced
    from rlvitals.probes.gradients import has_closure

    env_hooks.is_traced = is_traced
    hook_captures()

    def on_step(is_over: bool, optimizer: Any, args: Any, kwargs: Any) -> None:
        # A closure, as Lightning's, may step the env before the update begins.
        if is_over != has_closure(args, kwargs) or is_traced():
            return
        if id(optimizer) not in _noted:  # a copy, or one that a forked worker has inherited
            _note(optimizer)
        elif _loop:
            _loop.on_update(optimizer)

    register_optimizer_step_pre_hook(functools.partial(on_step, False))
    register_optimizer_step_post_hook(functools.partial(on_step, True))


def _run_process(bootstrap: Method, process: Any, /, *args: Any, **kwargs: Any) -> Any:
    """`multiprocessing` prints its child's exception by itself, past `sys.excepthook`."""
    run = process.run

    def run_and_tell() -> None:
        del process.run
        try:
            run()
        except BaseException as error:
            # `torch.multiprocessing.spawn` turns an exception into an exit.
            is_cover = isinstance(error, SystemExit) and error.code and error.__context__
            if _loop:
                _loop.end(error.__context__ if is_cover else error)
            patching.remove_our_frames(error)
            raise

    process.run = run_and_tell
    return bootstrap(process, *args, **kwargs)


def _run_job(run: Method, runner: Any, /, target: Method, *args: Any, **kwargs: Any) -> Any:
    """Ray Train keeps its function's exception, and kills the worker once that has ended."""

    @functools.wraps(target)
    def run_and_tell() -> Any:
        try:
            result = target()
        except BaseException as error:
            _end_and_send(error)
            patching.remove_our_frames(error)
            raise
        _end_and_send(None)
        return result

    return run(runner, run_and_tell, *args, **kwargs)


@harmless
def _end_and_send(error: BaseException | None) -> None:
    if _loop:
        from rlvitals.integrations import attaching
        from rlvitals.transport import courier

        _loop.end(error)
        courier.flush_all(attaching.options().destination.server, courier.EXIT_SECONDS)


def _prepare(make: Method, /, *args: Any, **kwargs: Any) -> Any:
    _expect_training()
    return make(*args, **kwargs)


def _apply_updates(apply: Method, /, *args: Any, **kwargs: Any) -> Any:
    if loop := _expect_training():
        loop.on_update()
    return apply(*args, **kwargs)


def _add_scalar(add: Method, writer: Any, /, *args: Any, **kwargs: Any) -> Any:
    result = add(writer, *args, **kwargs)
    if _loop:
        names = ("tag", "scalar_value", "global_step")
        given = kwargs | dict(zip(names, args, strict=False))
        value = given.get("scalar_value", given.get("value"))
        step = given.get("global_step", given.get("step", given.get("timestep")))
        _loop.on_scalar(given.get("tag"), value, step)
    return result


def _forget_parents_loop() -> None:
    global _loop
    if _loop:
        _loop.fall_silent()
    _loop = None
    _noted.clear()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_forget_parents_loop)
