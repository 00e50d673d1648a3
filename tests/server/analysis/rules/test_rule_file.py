import re

import pytest

from rlvitals.protocol import signals
from rlvitals_server.analysis.rules.config import load_rule_book
from rlvitals_server.errors import UserError
from rlvitals_server.rules_file import RulesFile
from support.judging import curve, judge

GROWING = {signals.OBS_ABS_MAX: curve(lambda t: 2 ** (t / 1500))}
LOW = '[[thresholds]]\nname = "low"\nseries = "x"\n'


def test_a_rule_can_be_tuned_or_turned_off():
    (usual,) = judge(GROWING)
    (sooner,) = judge(GROWING, rules={"rules": {"observation_scale": {"factor": 10}}})
    assert sooner.step < usual.step
    assert judge(GROWING, rules={"rules": {"observation_scale": {"enabled": False}}}) == []


@pytest.mark.parametrize("cuts", [(), [(step, step) for step in range(0, 100, 3)]])
def test_a_threshold_fires_and_resolves_after_its_points(cuts):
    rule = {"name": "low", "series": "x", "below": 0, "points": 3, "clear_points": 5}
    dips = curve(lambda t: 1 - 2 * ((t // 2 == 5) | (t // 10 == 4) | (t == 52)), steps=100)
    findings = judge({"x": dips}, rules={"thresholds": [rule]}, cuts=cuts)
    assert [(f.rule, f.severity, f.step) for f in findings] == [
        ("low", "warning", 42),
        ("low", None, 57),
    ]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_the_file_in_the_data_folder_is_read_as_editors_save_it(home, encoding):
    home.mkdir()
    (home / "rules.toml").write_text(f"# Größe\n{LOW}below = 1\n", encoding, newline="\r\n")
    assert RulesFile(None).current().entries[-1].name == "low"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[rules.reward_scal]", "rules.reward_scal: unknown key; did you mean reward_scale?"),
        ("[rules.reward_scale]\nfactr = 3", "rules.reward_scale.factr: unknown key"),
        ('[rules.reward_scale]\nfactor = "3"', "rules.reward_scale.factor: Input should be"),
        ("[rules.reward_scale]\nfactor = nan", "rules.reward_scale.factor: Input should be"),
        ("[rules]\nlost = false", "rules.lost: must be a table"),
        ("[thresholds]", "thresholds: must be written as [[thresholds]]"),
        (LOW, "thresholds[0]: needs `above` or `below`"),
        (LOW.replace("low", "lost") + "below = 1", "thresholds[0].name: another rule"),
        ("[rules", "line 1"),
    ],
)
def test_a_mistake_names_its_key(tmp_path, text, message):
    (tmp_path / "rules.toml").write_text(f"{text}\n")
    with pytest.raises(UserError, match=re.escape(message)):
        load_rule_book(tmp_path / "rules.toml")
