"""How a command ended, from its exit code and what it printed."""

import signal
import time
from collections.abc import Iterable, Mapping

from rlvitals.protocol.events import Crash, Status
from rlvitals_server.analysis.errors.tracebacks import Raised

# A command that goes on for longer after it was told to stop has chosen not to.
STOPPING_SECONDS = 600.0
_STOPS = ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK")
# Windows has no such signals. It ends the process with the fault's status as its exit code.
_WINDOWS_FAULTS = {
    0xC0000005: "AccessViolation",
    0xC000001D: "IllegalInstruction",
    0xC00000FD: "StackOverflow",
    0xC0000374: "HeapCorruption",
    0xC0000409: "FailFast",
}
_WINDOWS_CTRL_C = 0xC000013A


def _signal_name(code: int) -> str | None:
    if code == _WINDOWS_CTRL_C:
        return "SIGINT"
    try:  # a shell script in between reports a signal as 128 and its number
        return signal.Signals(-code if code < 0 else code - 128).name
    except ValueError:
        return None


def outcome(
    code: int,
    recent: list[Raised],
    signals: Mapping[signal.Signals, float],
    last_lines: Iterable[str],
) -> tuple[Status, str, list[Crash]]:
    """The status, its reason, and the exceptions behind it. `signals` has when each was sent."""
    killer, since = _signal_name(code), time.monotonic() - STOPPING_SECONDS
    asked = [each.name for each, when in signals.items() if each.name in _STOPS and when > since]
    if asked or killer in _STOPS or (code and recent and recent[-1].type == "KeyboardInterrupt"):
        reason = (asked[0] if asked else killer) or "SIGINT"
        return "stopped", "Ctrl-C" if reason == "SIGINT" else reason, []
    if code == 0:
        return "finished", "", []
    fault = killer or _WINDOWS_FAULTS.get(code)
    exceptions = [each.event_data() for each in recent if not each.is_interrupt]
    if exceptions and not fault:
        return "crashed", exceptions[-1].type, exceptions
    place = f"signal {-code}" if code < 0 else f"exit code {code}"
    end = Crash(fault or "ExitCode", _how(code, killer), "\n".join(last_lines), place)
    if recent and recent[-1].is_native:  # `faulthandler` has said where
        dump = exceptions[-1]
        end.traceback, end.phase = dump.traceback, dump.phase
        end.place = recent[-1].place or end.place
    return "crashed", fault or f"exit code {code}", [end]


def _how(code: int, killer: str | None) -> str:
    if killer:
        how = "was killed by" if code < 0 else f"exited with {code}, as a shell does after"
        return f"The command {how} {killer}."
    if code >= 0xC0000000:
        return f"Windows ended the command with the status 0x{code:08X}."
    return f"The command exited with code {code}, and printed no traceback."
