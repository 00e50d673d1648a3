"""Write the manual's tables that follow from declarations: `python docs/generate.py`."""

import re
from pathlib import Path

from rlvitals.protocol import signals
from rlvitals_server.analysis.rules.base import Rule
from rlvitals_server.analysis.rules.builtin import all_rules

DOCS = Path(__file__).parent
RULE_TABLE = re.compile(r"(<!-- rules: (\w+) -->\n)(?:\|.*\n)+")
INTRODUCTION = """# Signals

The series that rlvitals records or understands. Extremes are over all envs, and a batch is one from
the replay buffer. A period is 64 steps of each env, and grows to 256. An update is sampled after
128 steps, or 1% of the steps so far if that is more. What is taken on samples rests for longer as a
run goes on: up to 3.2 s, or 10 s for features. Weights are measured at an optimiser's first 32
steps, then every 0.8 s, and on a CPU around a non-finite gradient. `python docs/generate.py` writes
this page from [their declarations](../agent_hook/rlvitals/protocol/signals.py).

| Series | Each | Unit | Meaning |
|---|---|---|---|
"""


def rule_row(rule: type[Rule]) -> str:
    fields = {name: each.default for name, each in rule.Settings.model_fields.items()}
    settings = [f"`{name}` ({value:,.12g})" for name, value in fields.items() if name != "enabled"]
    cells = (f"`{rule.name}`", rule.manual.fires_when, rule.manual.remedy, ", ".join(settings))
    return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |\n"


def rule_table(marker: re.Match[str]) -> str:
    rows = "".join(rule_row(rule) for rule in all_rules() if rule.manual.table == marker[2])
    return f"{marker[1]}| Rule | Fires when | Remedy | Settings |\n|---|---|---|---|\n{rows}"


def pages() -> dict[str, str]:
    rows = [
        f"| `{each.name}` | {each.each} | {each.unit} | {each.meaning} |\n"
        for each in signals.DECLARED.values()
    ]
    alerts = RULE_TABLE.sub(rule_table, (DOCS / "alerts.md").read_text("utf-8"))
    return {"signals": INTRODUCTION + "".join(rows), "alerts": alerts}


if __name__ == "__main__":
    for name, text in pages().items():
        (DOCS / f"{name}.md").write_text(text, "utf-8")
