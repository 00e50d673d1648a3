"""A throwaway PostgreSQL cluster on loopback."""

import os
import shutil
import subprocess
import tempfile
from itertools import count
from pathlib import Path

from support.servers import free_port


def binaries():
    on_path = shutil.which("initdb")
    found = [Path(on_path)] if on_path else sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    return found[-1].resolve().parent if found else None


class Cluster:
    def __init__(self, durable=False):
        self._fsync = "on" if durable else "off"
        self.port, self._names = free_port(), count()
        self.folder = Path(tempfile.mkdtemp(prefix="rlvitals-postgres-"))
        # PostgreSQL refuses to run as root.
        self._user = "postgres" if hasattr(os, "geteuid") and os.geteuid() == 0 else None
        if self._user:
            shutil.chown(self.folder, self._user)

    def _run(self, program, *arguments):
        with tempfile.TemporaryFile() as output:  # a pipe would stay open in the server
            command = [binaries() / program, "-D", self.folder / "data", *arguments]
            done = subprocess.run(
                command, user=self._user, cwd=self.folder, stdout=output, stderr=output
            )
            output.seek(0)
            assert done.returncode == 0, output.read().decode()

    def start(self):
        options = f"-p {self.port} -h 127.0.0.1 -c unix_socket_directories= -c fsync={self._fsync}"
        self._run("pg_ctl", "-w", "-l", self.folder / "log", "-o", options, "start")

    def stop(self):
        self._run("pg_ctl", "-w", "-m", "immediate", "stop")

    def new_database(self):
        import psycopg

        name, server = f"test{next(self._names)}", f"postgresql://vitals@127.0.0.1:{self.port}"
        with psycopg.connect(f"{server}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return f"{server}/{name}"

    def __enter__(self):
        self._run("initdb", "-U", "vitals", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync")
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder)
