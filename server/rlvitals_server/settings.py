"""The server's settings. Each is read from the variable `RLVITALS_` + its name in capitals."""

import re
import socket
from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from pydantic import BeforeValidator, Field, SecretStr, ValidationError, field_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from rlvitals.settings import DEFAULT_PORT, home, is_loopback
from rlvitals_server.errors import UserError, reason_of


def _words(value: Any) -> Any:
    return re.findall(r"[^\s,]+", value.lower()) if isinstance(value, str) else value


Words = Annotated[list[str], NoDecode, BeforeValidator(_words)]

_HOST_NAME = socket.gethostname()


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="RLVITALS_", env_ignore_empty=True)

    host: str = "127.0.0.1"
    port: int = Field(DEFAULT_PORT, ge=1, le=65535)
    db: str = Field(default_factory=lambda: f"sqlite:///{home() / 'vitals.db'}", repr=False)
    workers: int = Field(1, ge=1, le=64)
    sqlite_journal: Literal["auto", "wal", "rollback"] = "auto"
    public_url: str | None = None
    allowed_hosts: Words = []
    token: SecretStr | None = None
    rules: Path | None = None
    lost_after: float = Field(20.0, gt=0)
    idle_exit: float | None = Field(None, gt=0)
    retention_days: float | None = Field(None, gt=0)
    max_series: int = Field(5000, gt=0)
    max_body_mb: float = Field(32, ge=2, le=4096)
    webhook: SecretStr | None = None
    webhook_secret: SecretStr | None = None
    webhook_severity: Literal["warning", "critical"] = "warning"
    webhook_project: str | None = None
    webhook_on_finish: bool = False
    webhook_allow: Words = []
    stale_after: float = Field(3600.0, gt=0)
    _worker: int = 0

    @field_validator("public_url")
    @classmethod
    def _is_a_url(cls, url: str | None) -> str | None:
        if url is not None and not re.fullmatch(r"https?://[\w.:\[\]-]+(/[\w./~%-]*)?", url):
            raise ValueError("must look like https://host/prefix")
        return url

    @field_validator("token")
    @classmethod
    def _fits_a_header(cls, token: SecretStr | None) -> SecretStr | None:
        text = token.get_secret_value().strip() if token else ""
        if not re.fullmatch(r"[ -~]*", text):
            raise ValueError("must be ASCII, on one line")
        return SecretStr(text) if text else None

    @property
    def base_url(self) -> str:
        """Where links in messages point."""
        host = self.host
        if host in ("0.0.0.0", "::", ""):
            host = socket.gethostname()
        host = f"[{host}]" if ":" in host else host
        return (self.public_url or f"http://{host}:{self.port}").rstrip("/")

    @property
    def server_name(self) -> str:
        """Tells this process from others on its database, and is the same after a restart."""
        return f"{_HOST_NAME}:{self.port}{f'/{self._worker}' if self._worker else ''}"

    def is_this_server(self, name: str) -> bool:
        """Whether it is the `server_name` of any of its workers."""
        return name.partition("/")[0] == self.server_name.partition("/")[0]

    def of_worker(self, number: int) -> "Settings":
        settings = self.model_copy()
        settings._worker = number
        return settings

    @property
    def named_hosts(self) -> list[str]:
        """The names under which a proxy or a tunnel offers this server."""
        public = urlsplit(self.public_url or "").hostname
        return [*self.allowed_hosts, *([public] if public else [])]

    @property
    def exposed(self) -> bool:
        """Whether other machines can reach it, directly or through a proxy."""
        return not all(map(is_loopback, [self.host, *self.named_hosts]))


def load_settings(**flags: Any) -> Settings:
    """Flags that were given win over the environment."""
    try:
        return Settings(**{name: value for name, value in flags.items() if value is not None})
    except ValidationError as error:
        problem = error.errors()[0]
        name = str(problem["loc"][0]) if problem["loc"] else "settings"
        source = f"--{name.replace('_', '-')}" if flags.get(name) is not None else None
        raise UserError(f"{source or 'RLVITALS_' + name.upper()}: {reason_of(problem)}") from None
