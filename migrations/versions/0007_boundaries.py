"""Stored verdicts on restarts, and less work for PostgreSQL."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"

# These are soon replaced, or are compressed already.
_UNCOMPRESSED = {
    "live_batches": ("payload",),
    "chunks": ("data", "summary"),
    "runs": ("latest", "cursor", "rule_state", "overview"),
}


def upgrade() -> None:
    op.add_column("attempts", sa.Column("boundary", sa.Text()))
    if op.get_bind().dialect.name == "postgresql":
        for table, columns in _UNCOMPRESSED.items():
            changes = ", ".join(f'ALTER "{column}" SET STORAGE EXTERNAL' for column in columns)
            op.execute(f"ALTER TABLE {table} {changes}")
