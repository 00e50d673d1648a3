"""Where the trainer keeps its files and where it sends its data."""

import contextlib
import ipaddress
import os
import sys
from pathlib import Path
from urllib.parse import urlsplit

DEFAULT_PORT = 8642
_SCHEDULER_VARIABLES = ("SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID", "SGE_TASK_ID", "_CONDOR_JOB_AD")


def home() -> Path:
    """The data folder: platformdirs' choice, spelt out because trainers have only NumPy."""
    if chosen := os.environ.get("RLVITALS_HOME"):
        return Path(chosen).expanduser().absolute()
    if sys.platform == "win32":
        base = os.environ.get("LOCALAPPDATA") or Path.home() / "AppData" / "Local"
    elif sys.platform == "darwin":
        base = Path.home() / "Library" / "Application Support"
    else:
        base = os.environ.get("XDG_DATA_HOME") or Path.home() / ".local" / "share"
    return Path(base) / "rlvitals"


def local_port() -> int:
    port = os.environ.get("RLVITALS_PORT") or str(DEFAULT_PORT)
    if not port.isdecimal() or not 0 < int(port) < 65536:
        raise ValueError(f"RLVITALS_PORT must be a number from 1 to 65535, not {port!r}")
    return int(port)


def local_url() -> str:
    return f"http://127.0.0.1:{local_port()}"


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.rstrip(".") == "localhost"


def configured_url(given: str | None) -> str | None:
    """The server that the user chose, or None for the local one."""
    url = given or os.environ.get("RLVITALS_URL")
    if not url:
        return None
    try:
        parts = urlsplit(url.strip())
        valid = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        valid = False
    if not valid:
        raise ValueError(f"the server's URL must look like http://host:8642, not {url!r}")
    # It may be a link to a run's page, or the API's own root.
    return url.strip().partition("#")[0].rstrip("/").removesuffix("/api/v1")


def token() -> str | None:
    return os.environ.get("RLVITALS_TOKEN", "").strip() or None


def autostart() -> bool:
    return os.environ.get("RLVITALS_AUTOSTART", "").lower() not in ("0", "false", "no", "off")


def under_job_scheduler() -> bool:
    return any(name in os.environ for name in _SCHEDULER_VARIABLES)


def spool_limit() -> int:
    """The most bytes of points that one trainer keeps while no server takes them."""
    megabytes = os.environ.get("RLVITALS_SPOOL_MB") or "1024"
    with contextlib.suppress(ValueError, OverflowError):
        if (limit := int(float(megabytes) * 2**20)) > 0:
            return limit
    raise ValueError(f"RLVITALS_SPOOL_MB must be a number above 0, not {megabytes!r}")
