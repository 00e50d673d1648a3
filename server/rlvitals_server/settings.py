"""The server's settings. Each is read from the variable `RLVITALS_` + its name in capitals."""

from pathlib import Path
from typing import Any

from pydantic import Field, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict

from rlvitals.settings import DEFAULT_PORT, home
from rlvitals_server.errors import UserError


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="RLVITALS_", env_ignore_empty=True)

    host: str = "127.0.0.1"
    port: int = Field(DEFAULT_PORT, ge=1, le=65535)
    db: str = Field(default_factory=lambda: f"sqlite:///{home() / 'vitals.db'}")
    public_url: str | None = None
    rules: Path | None = None
    lost_after: float = Field(20.0, gt=0)
    idle_exit: float | None = Field(None, gt=0)
    max_series: int = Field(5000, gt=0)

    @property
    def base_url(self) -> str:
        """Where links in messages point."""
        host = f"[{self.host}]" if ":" in self.host else self.host
        return (self.public_url or f"http://{host}:{self.port}").rstrip("/")


def load_settings(**flags: Any) -> Settings:
    """Flags that were given win over the environment."""
    try:
        return Settings(**{name: value for name, value in flags.items() if value is not None})
    except ValidationError as error:
        problem = error.errors()[0]
        name = str(problem["loc"][0]) if problem["loc"] else "settings"
        source = f"--{name.replace('_', '-')}" if flags.get(name) is not None else None
        raise UserError(f"{source or 'RLVITALS_' + name.upper()}: {problem['msg']}") from None
