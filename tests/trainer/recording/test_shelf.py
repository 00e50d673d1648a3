"""The history of weights on disk."""

from pathlib import Path
from types import SimpleNamespace

import pytest

from rlvitals.recording.identity import Identity
from rlvitals.recording.shelf import MOST_KEPT, Kept, Shelf, _best_of


class Training:
    def __init__(self, name="run", size=10):
        self.told, self.size, self.step, self.saves = [], size, 0, 0
        self.attempt = SimpleNamespace(
            identity=Identity(name), on_receipt=[], event=self.told.append
        )
        self.shelf = Shelf(self.attempt, envs=1)
        self.shelf.begin(self.attempt, 0)

    def until(self, end, reward=lambda step: step):
        for self.step in range(self.step, end, 1000):  # noqa: B020
            self.shelf.add_returns([reward(self.step)] * 10 if self.step else [])
            if self.shelf.is_due(self.step):
                self.saves += 1
                self.shelf.add(self.step, 0, lambda path: path.write_bytes(bytes(self.size)), None)
            self.shelf.announce()
        return self

    @property
    def paths(self):
        return {
            file.counter: Path(self.told[-1].folder + file.name) for file in self.told[-1].files
        }


def test_a_long_training_keeps_few_and_one_near_any_moment(home):
    training = Training().until(1_000_000)
    assert training.saves < 100
    assert all(path.exists() for path in training.paths.values())
    assert len(list(home.glob("checkpoints/*/*.zip"))) <= MOST_KEPT
    for onset in range(1000, 950_000, 10_000):
        lost = onset - max(step for step in training.paths if step < onset)
        assert lost <= 1_000_000 - onset


@pytest.mark.parametrize("luck", [0, 1e4])
def test_the_best_is_the_level_that_lasted(luck):
    def reward(step):
        return luck if step == 5000 else step / 100 if step <= 12_000 else 9

    training = Training().until(300_000, reward)
    assert training.shelf.best.counter == 11_000
    assert training.paths[11_000].name == training.told[-1].best


def test_what_the_server_has_named_stays():
    training = Training().until(20_000)
    step = sorted(training.paths)[-3]
    named = {"kind": "last_good", "path": str(training.paths[step])}
    training.attempt.on_receipt[0]({"checkpoints": [named], "alerts": []})
    assert training.until(500_000).paths[step].exists()


def test_many_trainings_stay_within_the_limit_and_spare_files_go_first(home, monkeypatch):
    monkeypatch.setenv("RLVITALS_SNAPSHOTS_MB", "1")
    trainings = [Training(name, 20_000).until(20_000) for name in "abcde"]
    assert sum(path.stat().st_size for path in home.glob("checkpoints/*/*")) <= 2**19
    assert all(each.shelf.best.path.exists() for each in trainings)


def test_a_later_flood_of_short_episodes_is_not_put_down_to_good_weights():
    training = Training().until(3000, lambda _: 500)
    training.shelf.add_returns([500] * 10 + [9] * 200)
    assert training.shelf.kept[-1].reward == 500


def test_a_few_lucky_episodes_do_not_make_the_best():
    def kept(age, before, after):
        return Kept(Path(str(age)), None, age, age, age, before, 50, after)

    lucky, steady = kept(0, [], [1] * 7 + [0] * 3), kept(1, [1, 1, 1, 0, 0] * 10, [1, 1, 0] * 16)
    assert lucky.reward > steady.reward and _best_of([lucky, steady]) is steady
    rare, none = kept(2, *[[1] + [0] * 19] * 2), kept(1, [0] * 20, [0] * 20)
    assert _best_of([rare, none]) is rare
