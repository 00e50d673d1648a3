"""Start and stop the server."""

import time
from pathlib import Path
from typing import Annotated

import typer

from rlvitals_server.errors import UserError

app = typer.Typer()

Port = Annotated[int | None, typer.Option(help="By default 8642.")]


@app.command()
def serve(
    host: Annotated[str | None, typer.Option(help="By default 127.0.0.1.")] = None,
    port: Port = None,
    db: Annotated[str | None, typer.Option(help="sqlite:///FILE or postgresql://...")] = None,
    workers: Annotated[
        int | None, typer.Option(help="Processes, on PostgreSQL. By default 1.")
    ] = None,
    rules: Annotated[Path | None, typer.Option(help="A TOML file that tunes the rules.")] = None,
    idle_exit: Annotated[
        float | None, typer.Option(help="Exit after this many seconds without a request.")
    ] = None,
) -> None:
    """Serve the dashboard and the API."""
    from rlvitals_server import serving
    from rlvitals_server.settings import load_settings

    serving.serve(
        load_settings(
            host=host, port=port, db=db, workers=workers, rules=rules, idle_exit=idle_exit
        )
    )


@app.command()
def stop(port: Port = None) -> None:
    """Stop the server on this machine. Trainers carry on, and spool their data."""
    from rlvitals_server import process_record
    from rlvitals_server.settings import load_settings

    port = load_settings(port=port).port
    process = process_record.find(port)
    if process is None:
        print(f"No server of yours is running on port {port}.")
        return
    process.terminate()
    deadline = time.monotonic() + 15
    while process_record.find(port):
        if time.monotonic() > deadline:
            raise UserError(f"the server (process {process.pid}) was told to stop, and has not yet")
        time.sleep(0.05)
    print(f"Stopped the server on port {port}.")
