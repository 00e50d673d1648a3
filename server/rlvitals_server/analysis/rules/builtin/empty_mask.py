from typing import Any

from rlvitals.protocol import events, signals
from rlvitals_server.analysis.rules import need
from rlvitals_server.analysis.rules.base import Manual
from rlvitals_server.analysis.rules.builtin.nonfinite import CountedFault
from rlvitals_server.analysis.rules.causes import Cause
from rlvitals_server.analysis.rules.window import Window


class EmptyMask(CountedFault[events.EmptyMask]):
    """An action mask allowed no action."""

    name = "empty_mask"
    manual = Manual(
        "sudden",
        fires_when="A mask allows no action. It names the env",
        remedy="End the episode, or keep one action legal",
    )
    causes = (Cause(name, leads_to=("env_exception", "worker_died", "exception", "crash_loop")),)
    reads = (signals.LEGAL_ACTIONS_MIN,)
    hears = (events.EmptyMask,)
    needs = (
        need.DISCRETE_ACTIONS,
        need.probed_alone(signals.LEGAL_ACTIONS_MIN, "No action mask was seen."),
        need.points(signals.LEGAL_ACTIONS_MIN),
    )

    def is_faulty(self, values: Any) -> Any:
        return values == 0

    def content(
        self, step: int, count: float, data: events.EmptyMask, window: Window
    ) -> dict[str, Any]:
        where = "" if data.env is None else f" of env {data.env}"
        return {
            "title": "No action was legal",
            "summary": f"The action mask{where} was all False. A masked policy may raise nothing "
            "then: it picks an illegal action, and the env fails later or somewhere else.",
            "advice": "End the episode when no move is left, or keep one action, such as a pass, "
            "legal at all times.",
        }
