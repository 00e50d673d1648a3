"""Wake each integration when its framework is imported.

Every Python under `rlvitals run` loads this as it starts, so it imports next to nothing.
"""

from __future__ import annotations

import sys

from rlvitals import launch

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

# Once a module has been imported, it is given to this function of an integration.
WAKES = {
    "stable_baselines3.common.base_class": "sb3.hooks:on_algorithms",
    "sb3_contrib.ppo_mask.ppo_mask": "sb3.hooks:on_maskable",
    "ray.rllib.algorithms.algorithm": "rllib.hooks:find_algorithms",
    "ray.rllib.env.env_runner": "rllib.hooks:claim_runners",
    "ray.rllib.core.learner.learner": "rllib.hooks:claim_learners",
    "ray.tune.execution.tune_controller": "rllib.hooks:follow_trials",
    "ray.train.v2._internal.execution.worker_group.thread_runner": "torch_loop.hooks:on_ray_train",
    "torch": "torch_loop.hooks:on_torch",
    "optax": "torch_loop.hooks:on_optax",
    "torch.utils.tensorboard.writer": "torch_loop.hooks:on_summary_writer",
    "tensorboardX.writer": "torch_loop.hooks:on_summary_writer",
    "flax.metrics.tensorboard": "torch_loop.hooks:on_summary_writer",
    "skrl.utils.tensorboard": "torch_loop.hooks:on_summary_writer",
    "gymnasium": "torch_loop.hooks:on_envs",
    "gym": "torch_loop.hooks:on_envs",
    "pettingzoo.utils.env": "torch_loop.hooks:on_envs",
    "tianshou.env.venvs": "torch_loop.hooks:on_envs",
    "stable_baselines3.common.vec_env.base_vec_env": "torch_loop.hooks:on_envs",
    "mlagents.trainers.trainer_controller": "mlagents.hooks:on_controller",
    "ding.policy.base_policy": "ding.hooks:on_policy",
    "ding.policy.ppof": "ding.hooks:on_ppof",
}
_FRAMEWORKS = {name.partition(".")[0] for name in WAKES}


def listen() -> None:
    if _Finder in sys.meta_path:
        return
    launch.mark(launch.PYTHON)
    sys.meta_path.insert(0, _Finder)
    for name in WAKES:
        if name in sys.modules:
            _wake(name)


def _wake(name: str) -> None:
    module, _, function = WAKES[name].partition(":")
    try:
        ours = __import__(f"rlvitals.integrations.{module}", fromlist=[function])
        getattr(ours, function)(sys.modules[name])
    except Exception as error:
        from rlvitals.guest import report_fault

        report_fault(f"attaching to {name}", error)


class _Finder:
    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name in _FRAMEWORKS:
            launch.mark(launch.FRAMEWORK)
        if name not in WAKES:
            return None
        # Only those behind us, since one in front may be asking all the others, as we do.
        for finder in sys.meta_path[sys.meta_path.index(_Finder) + 1 :]:
            if hasattr(finder, "find_spec") and (spec := finder.find_spec(name, path, target)):
                if hasattr(spec.loader, "exec_module"):
                    spec.loader = _Loader(spec)  # type: ignore[assignment]
                return spec
        return None


class _Loader:
    """Stands in for a module's loader until the module runs."""

    def __init__(self, spec: ModuleSpec) -> None:
        self._spec = spec
        self._loader: Any = spec.loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        self._spec.loader = module.__loader__ = self._loader
        self._loader.exec_module(module)
        _wake(self._spec.name)
