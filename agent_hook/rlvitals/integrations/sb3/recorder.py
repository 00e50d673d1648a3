"""Save weights as training goes, and at the first fault the last finite ones and what went in."""

import math
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from rlvitals.guest import harmless
from rlvitals.integrations.sb3 import failure, good_state, state
from rlvitals.integrations.sb3.instruments import Instruments
from rlvitals.probes.hub import take_all
from rlvitals.protocol import events
from rlvitals.recording import crashes, limits, snapshots
from rlvitals.recording.attempt import Attempt
from rlvitals.recording.shelf import Shelf

RECORDINGS_PER_MODEL = 4
_NONFINITE = "nonfinite"


def _arrays(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    if hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, dict | tuple):
        for key, part in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _arrays(".".join(filter(None, (name, str(key)))), part)
    elif isinstance(value, torch.Tensor):
        tensor = value.detach().cpu()
        yield name, (tensor.float() if tensor.dtype is torch.bfloat16 else tensor).numpy()
    elif isinstance(value, np.ndarray) and not value.dtype.hasobject:
        yield name, value


class Recorder:
    def __init__(
        self, model: Any, attempt: Attempt, instruments: Instruments, opening: events.Snapshot
    ) -> None:
        self._model, self._attempt, self._networks = model, attempt, instruments.networks
        self._hub, self._returns = instruments.hub, instruments.episodes.returns
        self._thread = threading.get_ident()
        self._keeper = good_state.keeper_of(model)
        self._made = self._keeper.recordings
        self._bad_batch: Any = None
        self._saw_nonfinite = False
        # One recording may take a quarter of the room, which also bounds the copy in memory.
        self._room = limits.snapshot_bytes() // 4
        size = good_state.checkpoint_bytes(model) if good_state.is_measurable(model) else math.inf
        self._keeps = size <= self._room
        self._shelf: Shelf | None = None
        # The newest weights that have played a rollout in this attempt.
        self._played: good_state.GoodState | None = None
        if self._keeps:
            self._keeper.begin(model, state.digest(opening))
        if size <= limits.checkpoint_bytes():
            self._open_shelf(is_untrained=bool(opening.weights and opening.weights.fresh))
        elif self._room and size < math.inf:
            needed = math.ceil(size * limits.snapshot_bytes() / limits.checkpoint_bytes() / 2**20)
            attempt.note(f"No checkpoints are kept: they need RLVITALS_SNAPSHOTS_MB={2 * needed}.")

    @harmless
    def _open_shelf(self, is_untrained: bool) -> None:
        model, keeper = self._model, self._keeper
        if keeper.shelf is None or keeper.shelf.identity.run_key != self._attempt.identity.run_key:
            keeper.shelf = Shelf(self._attempt, model.n_envs)
        self._shelf = keeper.shelf
        self._shelf.begin(self._attempt, model.num_timesteps)
        if not (self._shelf.kept or is_untrained):
            if not self._is_current(keeper.state):
                keeper.renew(model)
            self._shelve(None if keeper.spoilt else keeper.state)

    def _is_current(self, good: good_state.GoodState | None) -> bool:
        now = (self._model.num_timesteps, self._model._n_updates)
        return good is not None and (good.step, good.updates) == now

    def _shelve(self, good: good_state.GoodState | None) -> None:
        """With None, it only brings the rewards up to date."""
        if self._shelf:
            self._shelf.add_returns(take_all(self._returns))
            # Weights are of no use without the statistics that they were trained with.
            if good and (good.normaliser or self._model.get_vec_normalize_env() is None):
                normaliser = good.normaliser and good.normaliser.save
                self._shelf.add(good.step, good.updates, good.save, normaliser)
            self._shelf.announce()

    @harmless
    def before_update(self) -> None:
        """These weights have just played a rollout, so they are more than merely finite."""
        if self._keeps and self._keeper.is_due(self._model):
            self._keeper.renew(self._model)
        good = self._keeper.state  # which `rlvitals.learn` may have renewed
        if self._shelf and good and good is not self._played and self._is_current(good):
            self._played = good
            is_due = self._shelf.is_due(good.step)
            self._shelve(good if is_due else None)
            if is_due:  # so that a run which starts from the file finds its parent
                self._hub.drain()
                self._attempt.event(events.Saved(state.weights(self._model).digest), good.step)

    def leave(self, digest: str) -> None:
        self._keeper.leave(self._model, digest)
        if self._shelf:
            self._shelve(None)
            self._shelf.end(self._model.num_timesteps)

    def before_bad_gradient(self) -> None:
        """The weights are still good, and with this batch they reproduce the fault."""
        if self._bad_batch is None and _NONFINITE not in self._made:
            self._bad_batch = self._networks.last_batch
            self._renew()

    def _renew(self) -> None:
        # Not from the writing thread, while the trainer may be changing them.
        if self._keeps and threading.get_ident() == self._thread:
            self._keeper.renew(self._model)

    @harmless
    def on_nonfinite(self, data: events.Nonfinite, offending: Any) -> None:
        self._saw_nonfinite = True
        if _NONFINITE not in self._made:
            if offending is not None:
                if not self._networks.training:
                    self._renew()
                evidence = ("the offending step", "observation.npz", offending)
            elif self._bad_batch is not None:
                evidence = ("the offending batch", "batch.npz", self._bad_batch)
            elif data.what == "logits":
                evidence = ("the latest observation", "observation.npz", self._observation())
            else:  # on a GPU the fault is only seen some batches later
                evidence = ("the latest batch", "batch.npz", self._networks.last_batch)
            self._record(_NONFINITE, *evidence)
        if self._made.get(_NONFINITE):
            data.recording = self._made[_NONFINITE]

    @harmless
    def on_crash(self, error: BaseException, phase: str) -> dict[str, str]:
        kind = _NONFINITE if self._saw_nonfinite else crashes.origin(error)
        if kind not in self._made:
            if phase in ("env", "callback"):  # the network had no part in it
                self._renew()
            if phase == "update":
                self._record(kind, "the offending batch", "batch.npz", self._networks.last_batch)
            else:
                step = {**self._observation(), "action": failure.fatal_action(error)}
                self._record(kind, "the last observation", "observation.npz", step)
        return self._made.get(kind, {})

    def _observation(self) -> dict[str, Any]:
        return {"observation": self._model._last_obs}

    def _record(self, kind: object, label: str, name: str, evidence: Any) -> None:
        if not self._room or (kind != _NONFINITE and len(self._made) >= RECORDINGS_PER_MODEL):
            return
        self._made[kind] = {}
        if threading.get_ident() == self._thread:
            self._shelve(self._played)  # due or not, for it may be the last before the fault
        files: dict[str, Any] = {}
        if good := self._keeper.state if self._keeps else None:
            quality = "finite" if self._shelf and self._shelf.is_drifting else "good"
            files[f"the last {quality} checkpoint"] = (snapshots.CHECKPOINT, good.save)
            if good.normaliser is not None:
                files["its normaliser"] = ("vecnormalize.pkl", good.normaliser.save)
        # The checkpoint outlives a GPU that has failed, though a batch does not.
        arrays = harmless(lambda: dict(_arrays("", evidence)))()
        if arrays and sum(array.nbytes for array in arrays.values()) <= self._room:
            files[label] = (name, lambda path: np.savez(path, **arrays))
        if files:
            self._made[kind] = snapshots.write(self._attempt.identity, files)
