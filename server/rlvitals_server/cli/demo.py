"""Real trainings to look at."""

from typing import Annotated

import typer

from rlvitals_server.errors import UserError

app = typer.Typer()


@app.command()
def demo(
    port: Annotated[int | None, typer.Option(help="By default 8642.")] = None,
    keep_serving: Annotated[bool, typer.Option(help="Serve on until Ctrl-C.")] = True,
) -> None:
    """Serve the dashboard and train runs that learn, diverge, fail quietly and restart."""
    from rlvitals_server.settings import load_settings

    settings = load_settings(port=port)
    try:
        from rlvitals_server.demo.show import show
    except ModuleNotFoundError as error:
        raise UserError(
            f"the demo needs {error.name}: install rlvitals with its `sb3` extra"
        ) from None
    show(settings.port, keep_serving)
