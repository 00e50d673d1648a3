"""Bring a database to this release's schema."""

from typing import TYPE_CHECKING

from sqlalchemy import Connection, inspect, text

from rlvitals_server import resources
from rlvitals_server.errors import UserError

if TYPE_CHECKING:
    from alembic.config import Config


def alembic_config() -> "Config":
    from alembic.config import Config  # which takes a tenth of a server's start

    config = Config()
    config.set_main_option(
        "script_location", str(resources.folder("migrations")).replace("%", "%%")
    )
    return config


def revision_of(connection: Connection) -> str | None:
    if not inspect(connection).has_table("alembic_version"):
        return None
    return " ".join(connection.scalars(text("SELECT version_num FROM alembic_version"))) or None


def migrate(connection: Connection, label: str) -> None:
    """Within the connection's transaction. `label` names the database for people."""
    # Each script's name begins with its revision.
    scripts = resources.folder("migrations").glob("versions/[0-9]*.py")
    known, current = {each.name.partition("_")[0] for each in scripts}, revision_of(connection)
    if current not in {None, *known}:
        raise UserError(
            f"the database {label} was written by a newer rlvitals, or by another "
            f"program (schema {current}). It is unchanged: upgrade rlvitals to open it."
        )
    if current != max(known):
        from alembic import command

        config = alembic_config()
        config.attributes["connection"] = connection
        command.upgrade(config, "head")
