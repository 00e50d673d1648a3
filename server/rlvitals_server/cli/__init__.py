"""The `rlvitals` command. Each module that has an `app` adds its commands.

Modules import what is heavy inside their commands, so that every command starts quickly.
"""

import importlib
import pkgutil
import sys

import typer

from rlvitals_server.errors import UserError


def build() -> typer.Typer:
    root = typer.Typer(
        help="A live training-health monitor for reinforcement learning.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
    )
    for found in pkgutil.iter_modules(__path__):
        module = importlib.import_module(f"{__name__}.{found.name}")
        if hasattr(module, "app"):
            root.add_typer(module.app)
    return root


def main() -> None:
    try:
        build()(prog_name="rlvitals")
    except UserError as error:
        print(f"rlvitals: {error}", file=sys.stderr)
        sys.exit(1)
