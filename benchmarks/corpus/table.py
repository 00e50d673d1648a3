"""What `score.py` found, as the Markdown table in the docs."""

from collections import defaultdict
from dataclasses import dataclass

from harness import Receiver, Server


@dataclass(frozen=True)
class Outcome:
    case: str
    kind: str
    faults: str
    steps: int  # at which it ended or failed
    first_alarm: int | None
    onset: int
    forecast_error: float | None


def forecast_error(
    name: str, cause: str | None, server: Server, receiver: Receiver, failed_at: int | None
) -> float | None:
    """Of the first forecast sent for the diagnosed cause, as a share of the steps it really took.

    That is until the series reached the forecast's value, or else until the run failed. None if
    there was no forecast, or if the run ended before either.
    """
    sent = [
        alert
        for _, body in receiver.posts
        if body["type"] == "alert.fired" and body["data"]["run"]["name"] == name
        for alert in body["data"]["alerts"]
        if alert["cause"] == cause and alert["forecast"]
    ]
    if not sent:
        return None
    forecast = sent[0]["forecast"]
    plot = server.of(name, "series", name=sent[0]["series"], max_points=5000)
    rising = forecast["value"] > forecast["from_value"]
    beyond = (
        step
        for step, low, high in zip(plot["step"], plot["min"], plot["max"], strict=True)
        if high is not None and (high >= forecast["value"] if rising else low <= forecast["value"])
    )
    if (reached := next(beyond, failed_at)) is None:
        return None
    return (forecast["step"] - reached) / max(1, reached - forecast["from_step"])


def _span(values: list[float], form: str) -> str:
    if not values:
        return "–"
    return " to ".join(dict.fromkeys(format(end, form) for end in (min(values), max(values))))


def markdown(outcomes: list[Outcome]) -> str:
    by_case = defaultdict(list)
    for outcome in outcomes:
        by_case[outcome.case].append(outcome)
    heads = ("Case", "Kind", "Passed", "Alarm after onset", "Lead", "Forecast error", "Missed")
    lines = [f"| {' | '.join(heads)} |", "|---" * len(heads) + "|"]
    for case, runs in by_case.items():
        alarmed = [run for run in runs if run.first_alarm is not None]
        cells = [
            f"`{case}`",
            runs[0].kind,
            f"{sum(not run.faults for run in runs)}/{len(runs)}",
            _span([run.first_alarm - run.onset for run in alarmed], ","),
            _span([run.steps - run.first_alarm for run in alarmed], ","),
            _span([r.forecast_error for r in runs if r.forecast_error is not None], "+.1%"),
            "; ".join(dict.fromkeys(run.faults for run in runs if run.faults)),
        ]
        lines.append(f"| {' | '.join(cells)} |")
    healthy = [outcome for outcome in outcomes if outcome.kind == "healthy"]
    false_alarms = sum(outcome.first_alarm is not None for outcome in healthy)
    steps = sum(outcome.steps for outcome in healthy)
    lines += [
        "",
        f"False alarms: {false_alarms} in {len(healthy)} healthy runs, {steps:,} steps.",
    ]
    return "\n".join(lines)
