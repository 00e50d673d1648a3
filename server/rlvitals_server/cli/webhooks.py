"""Set up where alerts are sent."""

from typing import Annotated, Any

import typer

from rlvitals.protocol import webhook_setting
from rlvitals_server.client.api import ApiClient, AsJson, Url
from rlvitals_server.client.output import print_json, print_table
from rlvitals_server.errors import UserError

app = typer.Typer()
commands = typer.Typer(help="Send alerts to Slack, Discord, Teams, ntfy or a URL of your own.")
app.add_typer(commands, name="webhook", no_args_is_help=True)

WebhookId = Annotated[int, typer.Argument(metavar="ID", help="From `rlvitals webhook list`.")]


@commands.command()
def add(
    target: Annotated[str, typer.Argument(help="The receiver's URL; - reads it from stdin.")],
    name: Annotated[str | None, typer.Option(help="What to call it in lists.")] = None,
    format: Annotated[
        str, typer.Option(help="generic, slack, discord, teams or ntfy.")
    ] = "generic",
    severity: Annotated[
        str, typer.Option(help="The least to send: warning or critical.")
    ] = "warning",
    project: Annotated[str | None, typer.Option(help="Send this project's alerts only.")] = None,
    secret: Annotated[
        str | None, typer.Option(help="A generic signing key, or an ntfy access token.")
    ] = None,
    on_finish: Annotated[
        bool, typer.Option("--on-finish", help="Also send a summary when a run has finished.")
    ] = False,
    url: Url = None,
    as_json: AsJson = False,
) -> None:
    """Add a webhook."""
    if target == "-":
        target = typer.get_text_stream("stdin").readline()
    prefix, target = webhook_setting.split(target)  # it may be written as in RLVITALS_WEBHOOK
    format = prefix if format == "generic" else format
    wanted = {"format": format, "severity": severity, "project": project, "secret": secret}
    if name:  # an older server refuses the field
        wanted["name"] = name
    # An older server refuses a field that it does not know.
    ending = {"on_finish": True} if on_finish else {}
    with ApiClient(url) as api:
        api.start_local_server()
        added = api.post("webhooks", {"url": target, **wanted, **ending})
    if as_json:
        return print_json(added)
    print(f"Added webhook {added['id']}. Try it with `rlvitals webhook test {added['id']}`.")
    if added.get("warning"):
        print(added["warning"])
    if added["secret"]:
        print(f"Its signing key, which is not shown again: {added['secret']}")
    return None


def _fate(delivery: dict[str, Any] | None) -> str:
    if delivery is None:
        return ""
    return f"{delivery['state']}: {delivery['error']}" if delivery["error"] else delivery["state"]


def _condition(webhook: dict[str, Any]) -> str:
    reason = webhook["disabled_reason"]
    return f"disabled: {reason}" if reason else _fate(webhook["last_delivery"])


@commands.command("list")
def list_webhooks(url: Url = None, as_json: AsJson = False) -> None:
    """List the webhooks."""
    with ApiClient(url) as api:
        webhooks = list(api.items("webhooks"))
    if as_json:
        print_json(webhooks)
    elif not webhooks:
        print("There are no webhooks. Add one with `rlvitals webhook add`.")
    else:
        shown = ("id", "name", "format", "host", "severity", "project", "on_finish", "pending")
        rows = [[*map(each.get, shown), _condition(each)] for each in webhooks]
        print_table([*shown, "last message"], rows)


@commands.command()
def test(webhook_id: WebhookId, url: Url = None) -> None:
    """Send a test message, and say whether the receiver accepted it."""
    with ApiClient(url) as api:
        delivery = api.post(f"webhooks/{webhook_id}/test")
    if delivery["error"]:
        raise UserError(f"the test message failed: {delivery['error']}")
    print(f"The receiver accepted it (HTTP {delivery['status']}).")


@commands.command()
def deliveries(webhook_id: WebhookId, url: Url = None, as_json: AsJson = False) -> None:
    """List a webhook's latest 100 messages, and what became of each."""
    with ApiClient(url) as api:
        found = api.get(f"webhooks/{webhook_id}/deliveries")["items"]
    if as_json:
        print_json(found)
    else:
        shown = ("type", "run_id", "title", "attempts")
        rows = [[each["created"][:19], *map(each.get, shown), _fate(each)] for each in found]
        print_table(["created (UTC)", "type", "run", "title", "attempts", "state"], rows)


@commands.command()
def remove(webhook_id: WebhookId, url: Url = None) -> None:
    """Remove a webhook, and the messages that wait for it."""
    with ApiClient(url) as api:
        api.delete(f"webhooks/{webhook_id}")
    print(f"Removed webhook {webhook_id}.")
