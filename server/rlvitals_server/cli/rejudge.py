"""Judge stored runs again."""

from typing import Annotated

import typer

from rlvitals_server.client.api import ApiClient, Project, Url
from rlvitals_server.client.output import print_paragraph
from rlvitals_server.errors import UserError

app = typer.Typer()

WAIT_SECONDS = 86_400


@app.command()
def rejudge(
    run: Annotated[str | None, typer.Argument(help="A run's name or id. By default all.")] = None,
    project: Project = None,
    url: Url = None,
) -> None:
    """Judge runs again by today's rules. No webhook hears, and acknowledgements and mutes stay."""
    with ApiClient(url) as api:
        if error := api.get("rules").get("error"):
            raise UserError(f"nothing was judged again. {error}")
        if run is None:
            chosen = list(api.items("runs", project=project, sort="name", limit=1000))
        else:
            chosen = [api.find_run(run, project)]
        if not chosen:
            print("No runs.")
        has_several_projects = len({each["project"] for each in chosen}) > 1
        for each in chosen:
            where = f" in {each['project']}" if has_several_projects else ""
            path = f"runs/{each['id']}/rejudge"
            done = api.request("POST", path, params={"wait": WAIT_SECONDS}, timeout=WAIT_SECONDS)
            count = f"{done['alerts']:,} alert{'' if done['alerts'] == 1 else 's'}"
            changes = f"{done['added']:,} added, {done['removed']:,} removed"
            print_paragraph(f"{each['name']}{where}: {count} ({changes})")
            if kept := ", ".join(done["kept_rules"]):
                print_paragraph(
                    f"Left as they stood, since their points have aged: {kept}", indent=2
                )
