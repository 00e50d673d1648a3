"""Bring a database to this release's schema."""

from typing import TYPE_CHECKING

from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory

from rlvitals_server import resources
from rlvitals_server.db.database import lock_name
from rlvitals_server.errors import UserError

if TYPE_CHECKING:
    from rlvitals_server.db.database import Database

# Not Alembic's default name, so that the database can be shared with another application.
VERSION_TABLE = "rlvitals_version"


def alembic_config() -> Config:
    config = Config()
    config.set_main_option(
        "script_location", str(resources.folder("migrations")).replace("%", "%%")
    )
    return config


def migrate(database: "Database") -> None:
    config = alembic_config()
    scripts = ScriptDirectory.from_config(config)
    with database.write() as session:
        lock_name(session, "migration")
        connection = config.attributes["connection"] = session.connection()
        context = MigrationContext.configure(connection, opts={"version_table": VERSION_TABLE})
        current = context.get_current_revision()
        if current not in {None, *(script.revision for script in scripts.walk_revisions())}:
            raise UserError(
                f"the database {database.url} was written by a newer rlvitals (schema {current}). "
                "It is unchanged: upgrade rlvitals to open it."
            )
        if current != scripts.get_current_head():
            command.upgrade(config, "head")
