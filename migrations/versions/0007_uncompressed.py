"""Keep PostgreSQL from compressing what is soon replaced, or is compressed already."""

from alembic import op

revision = "0007"
down_revision = "0006"

_COLUMNS = {
    "live_batches": ("payload",),
    "chunks": ("data", "summary"),
    "runs": ("latest", "cursor", "rule_state", "overview"),
}


def upgrade() -> None:
    if op.get_bind().dialect.name == "postgresql":
        for table, columns in _COLUMNS.items():
            changes = ", ".join(f'ALTER "{column}" SET STORAGE EXTERNAL' for column in columns)
            op.execute(f"ALTER TABLE {table} {changes}")
