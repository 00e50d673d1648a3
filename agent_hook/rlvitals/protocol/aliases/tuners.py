"""Where searches for hyperparameters keep the number of the trial that is running."""

import os
import re
import sys
import traceback
from typing import Any, NamedTuple

from rlvitals.frames import variables_of

# How Tune names a trial's folder. A grid or random search has ids such as 5e3a1_00007.
_NUMBERED = re.compile(r"(?:^|_)[0-9a-f]{5}_(\d{5})(?:_|$)")
_DATED = re.compile(r"_\d{4}-\d\d-\d\d_\d\d-\d\d-\d\d$")


class Trial(NamedTuple):
    experiment: str
    name: str


def trial_number() -> int | None:
    """Imports neither library."""
    number = _of_optuna()
    return _of_tune() if number is None else number


def _of_optuna() -> int | None:
    """It has no current trial, but its own loop and most scripts call theirs `trial`."""
    if (kind := getattr(sys.modules.get("optuna"), "Trial", None)) is None:
        return None
    for frame, _ in traceback.walk_stack(sys._getframe()):
        code = frame.f_code
        if "trial" in (*code.co_varnames, *code.co_cellvars) or code.co_name == "<module>":
            trial = variables_of(frame).get("trial")
            if isinstance(trial, kind):
                return int(trial.number)
    return None


def _of_tune() -> int | None:
    tune = sys.modules.get("ray.tune")
    if "TUNE_ORIG_WORKING_DIR" not in os.environ or not hasattr(tune, "get_context"):
        return None
    assert tune is not None
    # Its context knows only trainables that are functions, and warns in any other.
    trial = tune_trial()
    found = _NUMBERED.search(trial.name if trial else str(tune.get_context().get_trial_id()))
    return int(found[1]) if found else None


def tune_trial() -> Trial | None:
    """That of the calling trainable, by its folders. RLlib drops all else that Tune says of it."""
    if (trainable := tune_trainable()) is None:
        return None
    storage = trainable._storage
    return Trial(storage.experiment_dir_name, _DATED.sub("", storage.trial_dir_name))


def tune_trainable() -> Any:
    """The one that is calling, if Tune has made it."""
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if str(frame.f_globals.get("__name__")).startswith("ray.tune.trainable."):
            trainable = frame.f_locals.get("self")
            if getattr(getattr(trainable, "_storage", None), "trial_dir_name", None):
                return trainable
    return None
