"""Who may use the server."""

import ipaddress
import secrets
from dataclasses import dataclass

from fastapi import Request

from leantts.server.protocol import Refusal


def is_local(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")


@dataclass(frozen=True)
class Access:
    key: str | None = None
    on_loopback: bool = True

    async def check(self, request: Request) -> None:
        if self.key is not None:
            scheme, _, given = request.headers.get("authorization", "").partition(" ")
            right = secrets.compare_digest(given.strip().encode(), self.key.encode())
            if scheme.lower() != "bearer" or not right:
                raise Refusal(
                    401,
                    "The API key is missing or wrong. Send the header Authorization: Bearer KEY.",
                    code="invalid_api_key",
                    headers={"WWW-Authenticate": "Bearer"},
                )
        # A web site can point its own name at 127.0.0.1, and so reach this from a browser.
        elif self.on_loopback and not is_local(request.url.hostname or ""):
            raise Refusal(
                403,
                "Without an API key, this server answers only to localhost. Start it with "
                "LEANTTS_API_KEY set to reach it by another name, as through a proxy.",
            )
