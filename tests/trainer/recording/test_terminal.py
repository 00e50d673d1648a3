"""Alerts and the closing summary, as the trainer prints them."""

import math

from rlvitals import Run
from rlvitals.protocol import closing
from rlvitals.recording.identity import Identity
from rlvitals.recording.terminal import Terminal
from rlvitals.transport import courier
from support.servers import eventually

LOAD = f'env = VecNormalize.load("/a b/n.pkl", venv)\nmodel = PPO.load("/{"long " * 30}.zip")'


def test_an_alert_is_a_wrapped_block_whose_code_can_be_copied(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "60")
    alert = {
        **{"id": 3, "rule": "r", "severity": "warning", "step": 2000, "since_step": 1500},
        "title": "The reward has fallen a very long way",
        "summary": "Numbers. " * 30,
        "advice": f"Use `f(a, b)`, or go back: `{'; '.join(LOAD.splitlines())}`",
        "checkpoint": {"kind": "best", "step": 1000, "load": LOAD},
    }
    terminal = Terminal(Identity("a"), verbose=True)
    for _ in range(2):
        terminal.receive({"run": {"id": 1, "name": "a"}, "alerts": [alert]}, "http://u")
    _, *prose, normaliser, model, link = capsys.readouterr().err.splitlines()
    assert prose[0].startswith("rlvitals: WARNING at step 2,000, since step 1,500: The")
    assert prose[-1] == "  What to do: Use `f(a, b)`, or go back:"
    assert max(map(len, prose)) <= 60
    assert [normaliser.strip(), model.strip()] == LOAD.splitlines()
    assert link == "  http://u?alert=3"


def test_a_crash_that_recurs_is_not_said_to_be_at_the_first_ones_step(capsys):
    alert = {"id": 3, "rule": "exception", "severity": "critical", "step": 20, "title": "Boom"}
    alert |= {"summary": "", "advice": "", "details": {"count": 2}}
    receipt = {"run": {"id": 1, "name": "b"}, "alerts": [alert]}
    Terminal(Identity("b"), verbose=True).receive(receipt, "http://u")
    assert "CRITICAL again, first at step 20: Boom" in capsys.readouterr().err


def test_a_loop_is_summed_up_once_with_what_is_only_info(server, capsys, monkeypatch):
    monkeypatch.setattr(closing, "FIRST_SECONDS", 600)
    for call in range(3):
        with Run("loop", server.url) as run:
            run.log({"my/ratio": math.nan}, step=10 * call)
        assert run.flush()
    with Run("silent", server.url, verbose=0) as run:
        run.log({"x": 1})
    assert "finished" not in capsys.readouterr().err
    courier.close_all()
    said = " ".join(capsys.readouterr().err.split())
    assert said.startswith("rlvitals: loop finished at step")
    assert server.run("loop")["headline"] in said
    assert "Worth knowing: my/ratio is NaN" in said
    assert said.count("rlvitals:") == 1


def test_a_process_that_lives_on_gets_its_summary_too(server, monkeypatch):
    said = []
    monkeypatch.setattr(closing, "FIRST_SECONDS", 0.01)
    monkeypatch.setattr("rlvitals.recording.terminal.say", said.append)
    with Run("notebook", server.url) as run:
        run.log({"x": 1})
    assert eventually(lambda: [text for text in said if text.startswith("notebook finished")])
