import sys
from argparse import Namespace
from collections import deque, namedtuple
from dataclasses import dataclass, field
from functools import cached_property
from types import SimpleNamespace

import numpy as np
import pydantic
import pytest

from rlvitals import Run
from rlvitals.recording.arguments import as_config
from support.spooled import NO_SERVER, Spooled
from support.trainers import FakeTrainer

SETTINGS = {"gamma": 0.9, "target_kl": None}


@dataclass(slots=True)
class AsDataclass:
    gamma: float = 0.9
    target_kl: float | None = None
    private: str = field(default="", repr=False)


class AsModel(pydantic.BaseModel):
    gamma: float = 0.9
    target_kl: float | None = None


class AsConstants:
    gamma, target_kl = 0.9, None

    def validate(self):
        raise AssertionError

    costly, kept = property(validate), cached_property(validate)


@pytest.mark.parametrize(
    "config",
    [
        *(kind(**SETTINGS) for kind in (Namespace, SimpleNamespace, namedtuple("Args", SETTINGS))),
        *(AsDataclass(), AsModel(), AsConstants(), AsConstants, list(SETTINGS.items())),
    ],
)
def test_a_configuration_is_read_in_each_usual_form(config):
    assert as_config(config) == SETTINGS


@pytest.mark.parametrize("config", ["config.yaml", 3, [1, 2]])
def test_what_is_no_configuration_is_refused(config):
    with pytest.raises(TypeError, match="config must be"):
        Run("r", NO_SERVER, config=config)


@pytest.mark.parametrize("make", [list, set, deque, dict.fromkeys])
def test_data_among_the_settings_is_only_named(home, make):
    config = {"env": Namespace(words=(words := make(range(1025))), sizes=[64] * 1024)}
    Run("r", NO_SERVER, config=config).finish()
    assert Spooled().heard("config")[0]["data"]["hyperparameters"]["env"] == {
        "words": f"{type(words).__name__} of 1,025 items",
        "sizes": [64] * 1024,
    }


def test_no_secret_reaches_the_spool(home, monkeypatch):
    monkeypatch.setenv("WANDB_API_KEY", key := "s3cr3t" + "9f3a" * 8)
    address = "postgresql://u:s3cr3t@h/d"
    config = Namespace(max_tokens=512, db=address, hub=Namespace(token="s3cr3t", repo="me"))
    with pytest.raises(OSError, match="s3cr3t"), Run("r", NO_SERVER, config=config):
        # The message and the traceback are each cut in the middle of an address.
        raise OSError(f"{'x' * 3978} {address} refused {key} {f'{address} ' * 9000}")
    described = Spooled().heard("config")[0]["data"]
    assert described["hyperparameters"]["hub"] == {"token": "[redacted]", "repo": "me"}
    assert described["hyperparameters"]["max_tokens"] == 512
    assert b"s3cr" not in b"".join(file.read_bytes() for file in home.glob("spool/*/*.rlv"))


@pytest.mark.parametrize("total", [sys.maxsize, float("inf"), 1e30, -1])
def test_a_training_without_an_end_has_no_total(server, total):
    with Run("endless", server.url, total_steps=total) as run:
        run.log({"x": 1}, 5)
    assert run.flush()
    found = server.run("endless")
    assert (found["status"], found["step"], found["total_steps"]) == ("finished", 5, None)


def test_an_older_trainers_endless_total_costs_no_batch(make_api):
    api = make_api()
    FakeTrainer(api).send([5], {"x": [1]}, [("config", None, {"total_steps": sys.maxsize})])
    assert (api.points("run", "x"), api.run("run")["total_steps"]) == (([5], [1]), None)


def test_a_masked_value_is_left_out_and_a_fractional_step_is_rounded_down(capsys):
    with Run("r", NO_SERVER) as run:
        run.log({"x": np.ma.masked, "y": np.ma.array([7.0], mask=True)}, 1)
        run.log({"x": np.ma.array([2.0])}, 2.0)
        for step in (0.29 * 100, 30.5, np.float32(30.75), -0.5, np.ma.masked):
            run.log({"x": 3}, step)
    recorded, said = Spooled(), capsys.readouterr().err
    assert (recorded.steps["x"], "y" in recorded.values) == ([2, 29, 30, 30], False)
    for words in ("'x' is not", "30.5 is recorded at 30", "steps are whole", "not -0.5"):
        assert said.count(words) == 1


def test_an_omegaconf_is_read_without_calling_its_resolvers(monkeypatch):
    library = pytest.importorskip("omegaconf").OmegaConf
    plain = {"gamma": 0.9, "algo": {"discount": "${gamma}"}, "checkpoint": "???"}
    assert as_config(library.create(plain)) == plain | {"algo": {"discount": 0.9}}
    monkeypatch.setenv("DRAWN", "1")
    drawing = plain | {"gamma": "${oc.env:DRAWN}"}
    assert as_config({"nested": library.create(drawing)}) == {"nested": drawing}
