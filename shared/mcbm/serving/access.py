"""Who may call a server. REST and gRPC follow the same rule."""

import hmac
import ipaddress
import os
from dataclasses import dataclass, field
from typing import Self

from mcbm.errors import InputError, UnauthenticatedError


def api_key() -> str | None:
    """The key that servers ask for and clients send. It is not an option, as `ps` would show it."""
    key = os.environ.get("MCBM_API_KEY", "").strip()
    if not (key.isascii() and key.isprintable()):
        raise InputError("MCBM_API_KEY holds characters that a header cannot carry. Use `openssl rand -hex 24`.")
    return key or None


def is_loopback(host: str) -> bool:
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


@dataclass(frozen=True)
class Access:
    """Where a server listens, and the key that it asks for."""

    host: str = "127.0.0.1"
    key: str | None = field(default=None, repr=False)
    no_auth: bool = False  # the user's explicit choice to serve other machines without a key

    def __post_init__(self) -> None:
        if not (self.key or self.no_auth or is_loopback(self.host)):
            raise InputError(
                f"Other machines could reach {self.host}. Set MCBM_API_KEY, or pass --no-auth if something else "
                "guards this server."
            )

    @classmethod
    def from_environment(cls, host: str, no_auth: bool = False) -> Self:
        return cls(host, api_key(), no_auth)

    def address(self, port: int) -> str:
        return f"[{self.host}]:{port}" if ":" in self.host else f"{self.host}:{port}"

    def check(self, authorization: str | None) -> None:
        """Refuse a request whose `Authorization` header does not carry the key."""
        if self.key is None:
            return
        scheme, _, token = (authorization or "").partition(" ")
        if scheme.lower() != "bearer" or not hmac.compare_digest(token.strip().encode(), self.key.encode()):
            raise UnauthenticatedError("The API key is missing or wrong. Send `Authorization: Bearer <MCBM_API_KEY>`.")
