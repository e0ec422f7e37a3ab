"""The server's settings and limits. docs/server.md explains each one."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from ipaddress import ip_address
from typing import TYPE_CHECKING, Any

from lfm_tasks.errors import RequestError

if TYPE_CHECKING:
    from lfm_tasks import Task

KEY_VARIABLE = "LLM_LFM_API_KEY"
MAX_BODY_BYTES = 64 * 2**20
MAX_HELD_BYTES = 512 * 2**20  # The bodies of all the requests that are running or waiting.
MAX_JSON_VALUES = 2_000_000  # Parsed, each takes some 60 bytes, however short its text is.
MAX_EMBEDDING_INPUTS = 2048
MAX_CONNECTIONS = 512
MEMORY_WAIT_SECONDS = 60  # How long a model waits for busy ones to make room for it.
STOP_SECONDS = 10  # How long running requests may go on after SIGTERM.
RETRY_AFTER_SECONDS = 5


@dataclass(frozen=True, kw_only=True)
class Settings:
    host: str = "127.0.0.1"
    port: int = 11435
    api_key: str | None = field(default=None, repr=False)
    allowed_hosts: Collection[str] = ()
    allowed_origins: Collection[str] = ()
    models: Collection[str] = ()  # With none, every model of the roster is served.
    tasks: Mapping[str, tuple[str, "Task[Any]"]] = field(default_factory=dict)  # Each has the name that its rows get.
    ignored_options: Collection[str] = ()
    threads: int | None = None
    memory_mib: int = 4096
    cache_mib: int = 192  # As for `load`, which is not imported here because every llm command imports this module.
    keep_alive_seconds: float = 300
    max_requests: int = 64
    client_seconds: float = 60

    def __post_init__(self) -> None:
        try:
            is_loopback = self.is_loopback
        except ValueError:
            raise RequestError(
                f"--host takes an IP address, such as 127.0.0.1 or 0.0.0.0; got {self.host!r}."
            ) from None
        if self.api_key is not None and not (self.api_key and all("!" <= char <= "~" for char in self.api_key)):
            raise RequestError("The API key must be one word of ASCII letters, digits and punctuation.")
        if not is_loopback and self.api_key is None:
            raise RequestError(f"Other machines can reach {self.host}, so it needs --api-key or {KEY_VARIABLE}.")
        for origin in self.allowed_origins:
            scheme, _, host = origin.partition("://")
            if not (scheme and host) or "/" in host or "*" in host:
                raise RequestError(f"--allow-origin takes one site, such as http://localhost:3000; got {origin!r}.")
        for host in self.allowed_hosts:
            if set(host) & set("/:*"):
                raise RequestError(f"--allow-host takes one name with no port, such as ai.example.org; got {host!r}.")

    @property
    def is_loopback(self) -> bool:
        return ip_address(self.host).is_loopback
