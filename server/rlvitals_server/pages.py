"""Serve the dashboard's files."""

from fastapi import FastAPI
from fastapi.staticfiles import StaticFiles

from rlvitals_server import resources


def add_pages(app: FastAPI) -> None:
    """Call last, since it answers every path that no route has taken."""
    app.mount("/", StaticFiles(directory=resources.folder("web"), html=True), name="web")
