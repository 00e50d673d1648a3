"""Alembic's entry point. The server passes in its own connection, inside its own transaction."""

from alembic import context

from rlvitals_server.db.migrate import VERSION_TABLE
from rlvitals_server.db.tables import Base

context.configure(
    connection=context.config.attributes["connection"],
    target_metadata=Base.metadata,
    version_table=VERSION_TABLE,
)
with context.begin_transaction():
    context.run_migrations()
