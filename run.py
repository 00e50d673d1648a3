"""Set up a virtual environment in this folder, and run something in it.

    python run.py demo [OPTIONS]    serve the dashboard and train four runs
    python run.py test [OPTIONS]    run the tests; options go to pytest
    python run.py frameworks [NAME...] [OPTIONS]
                                    test against real trainers, each in an environment of its own
    python run.py install           only install

It needs Python 3.10 or later, and nothing else.
"""

import hashlib
import os
import platform
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
PYTHON = VENV / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")
CONSTRAINTS = ROOT / "constraints.txt"
COMMANDS = {
    "demo": ("sb3", ["-m", "rlvitals_server", "demo"]),
    # Many tests wait for a server or a browser, so three workers keep two cores busy.
    "test": ("dev", ["-m", "pytest", "-n", "3", "--dist", "worksteal"]),
    "frameworks": ("dev", ["-m", "tests.support.frameworks"]),
    "install": ("dev", None),
}


def missing_torch(build: str, machine: str, python: tuple[int, int]) -> str | None:
    """What to do on a Python for which pip would find no PyTorch."""
    if build == "win-arm64":
        return "PyPI has no PyTorch for Windows on ARM. Use an x64 Python, which Windows emulates."
    if build.startswith("macosx") and machine == "x86_64" and python >= (3, 13):
        return (
            "PyTorch for Intel Macs needs Python 3.10 to 3.12. On Apple silicon, use an arm64 "
            "Python."
        )
    return None


def install(extra: str) -> None:
    """Again only if the requirements have changed, or this folder has moved."""
    inputs = CONSTRAINTS.read_bytes() + (ROOT / "pyproject.toml").read_bytes() + bytes(ROOT)
    wanted = hashlib.sha256(inputs).hexdigest()
    stamps = [VENV / f"installed-{name}" for name in (extra, "dev")]
    if any(stamp.exists() and stamp.read_text() == wanted for stamp in stamps):
        return
    if problem := missing_torch(sysconfig.get_platform(), platform.machine(), sys.version_info[:2]):
        sys.exit(f"{problem} The server alone needs no PyTorch: pip install .")
    print(f"Installing into {VENV}. PyTorch makes that take a few minutes.", flush=True)
    pip = [str(PYTHON), "-m", "pip", "--disable-pip-version-check"]
    if not PYTHON.exists() or subprocess.call([*pip, "--version"], stdout=subprocess.DEVNULL):
        try:
            venv.create(VENV, with_pip=True, clear=True, symlinks=sys.platform != "win32")
        except (subprocess.CalledProcessError, SystemExit):
            sys.exit("Python's venv module has no pip. On Debian: apt-get install python3-venv")
    requirements = ["--constraint", CONSTRAINTS.name, "--editable", f".[{extra}]"]
    if subprocess.call([*pip, "install", "--no-compile", *requirements], cwd=ROOT):
        sys.exit("pip failed; its message is above.")
    stamps[0].write_text(wanted)


def main() -> int:
    if sys.version_info < (3, 10):  # noqa: UP036 - this file is run by whatever Python there is
        sys.exit("rlvitals needs Python 3.10 or later.")
    name, *options = sys.argv[1:] or [""]
    if name not in COMMANDS:
        print(__doc__)
        return 0 if name in ("-h", "--help") else 2
    extra, arguments = COMMANDS[name]
    install(extra)
    if arguments is None:
        return 0
    # Compiling all of PyTorch at install is slow, so each module is compiled and kept on first use.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    process = subprocess.Popen([str(PYTHON), *arguments, *options], cwd=ROOT)
    while True:
        try:
            return process.wait()
        except KeyboardInterrupt:  # it got the Ctrl-C too, and is tidying up
            continue


if __name__ == "__main__":
    sys.exit(main())
