"""Alembic's entry point. The server passes in its own connection, inside its own transaction."""

from alembic import context

import rlvitals_server.access.tables
import rlvitals_server.delivery.tables  # noqa: F401
from rlvitals_server.db.tables import Base

context.configure(
    connection=context.config.attributes["connection"],
    target_metadata=Base.metadata,
)
with context.begin_transaction():
    context.run_migrations()
