"""Ask a server about its runs."""

from enum import Enum
from itertools import islice
from typing import Annotated

import typer

from rlvitals_server.client.api import ApiClient, AsJson, Project, RunName, Url
from rlvitals_server.client.output import print_json, print_table
from rlvitals_server.client.verdict import print_verdict

app = typer.Typer()

# 1 is any command's failure and 2 a wrong argument, so neither may stand for a verdict.
EXIT_WARNING, EXIT_CRITICAL = 3, 4

Limit = Annotated[int | None, typer.Option(min=1, help="Print no more than this many.")]
OnlyProject = Annotated[str | None, typer.Option("--project", help="Only of this project.")]


class Status(str, Enum):
    running = "running"
    finished = "finished"
    stopped = "stopped"
    crashed = "crashed"
    lost = "lost"


def _project_hint(api: ApiClient, project: str | None) -> str:
    """So that a mistyped project does not pass for a healthy one."""
    if project is None or project in api.get("projects")["items"]:
        return ""
    return f" There is no project {project!r}."


@app.command()
def runs(
    project: OnlyProject = None,
    status: Annotated[Status | None, typer.Option(help="Only runs with this status.")] = None,
    limit: Limit = None,
    as_json: AsJson = False,
    url: Url = None,
) -> None:
    """List runs, the worst first."""
    with ApiClient(url) as api:
        found = api.items("runs", project=project, status=status and status.value, limit=1000)
        items = list(islice(found, limit))
        hint = "" if items else _project_hint(api, project)
    if as_json:
        print_json({"items": items, "next": None})
    elif not items:
        print(f"No runs.{hint}")
    else:
        columns = (
            "id",
            "project",
            "name",
            "status",
            "step",
            "restarts",
            "health",
            "learning",
            "verdict",
        )
        shown = (run | {"learning": "in a dip"} if run.get("dipping") else run for run in items)
        rows = ([str(run["id"]), *(run.get(column, "") for column in columns[1:])] for run in shown)
        print_table([column.capitalize() for column in columns], rows)


@app.command()
def alerts(
    run: Annotated[str | None, typer.Argument(help="A run's name or id. By default all.")] = None,
    project: OnlyProject = None,
    only_open: Annotated[bool, typer.Option("--open", help="Leave out resolved ones.")] = False,
    limit: Limit = None,
    as_json: AsJson = False,
    url: Url = None,
) -> None:
    """List alerts: one run's oldest first, or those of all runs newest first."""
    with ApiClient(url) as api:
        if run is None:
            state = "open" if only_open else None
            found = api.items("alerts", project=project, state=state, limit=1000)
        else:
            found = api.items(f"runs/{api.find_run(run, project)['id']}/alerts")
        items = list(islice((a for a in found if a["state"] == "open" or not only_open), limit))
        hint = "" if items else _project_hint(api, project)
    if as_json:
        print_json({"items": items, "next": None})
    elif not items:
        print(f"No alerts.{hint}")
    else:
        columns = ("run_name", "step", "severity", "state", "cause", "title")
        rows = ([alert[column] for column in columns] for alert in items)
        print_table(["Run", *(column.capitalize() for column in columns[1:])], rows)


@app.command()
def status(
    run: RunName,
    project: Project = None,
    checks: Annotated[bool, typer.Option("--checks", help="List each check too.")] = False,
    as_json: AsJson = False,
    url: Url = None,
) -> None:
    """Print a run's verdict. Exits with 0 if it is healthy, 3 on a warning and 4 on worse."""
    with ApiClient(url) as api:
        run_id = api.find_run(run, project)["id"]
        details = api.get(f"runs/{run_id}")
        listed = {"checks": api.get(f"runs/{run_id}/checks")["items"]} if checks else {}
        if as_json:
            diagnosis = api.get(f"runs/{run_id}/diagnosis")
            print_json({**details, "diagnosis": diagnosis, **listed, "url": api.run_url(run_id)})
        else:
            print_verdict(api, run_id)
            if checks:
                print_table(["Rule", "State", "Reason"], ([*c.values()] for c in listed["checks"]))
    if details["health"] == "critical" or details["status"] in ("crashed", "lost"):
        raise typer.Exit(EXIT_CRITICAL)
    is_unwell = details["health"] == "warning" or details.get("learning") == "fallen"
    has_ended_low = details.get("dipping") and details["status"] != "running"
    raise typer.Exit(EXIT_WARNING if is_unwell or has_ended_low else 0)
