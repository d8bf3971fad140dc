"""A program's only way out under a `[network]` table: one listener, on which the server runs a proxy."""

import os
import socket
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Protocol, runtime_checkable

if TYPE_CHECKING:
    from pinfold.sandbox.environment.logins import GrantExtras, Logins


@dataclass
class Route:
    listener: socket.socket
    """On the program's loopback. The proxy closes it."""
    token: str = ""
    """Needed where other programs can reach the listener too."""
    namespace: int | None = None
    """The network namespace that holds it, where there is one."""
    close: Callable[[], None] = lambda: None
    port: int = field(init=False)

    def __post_init__(self) -> None:
        self.port = self.listener.getsockname()[1]


class Proxied(Protocol):
    """The proxy of one program, as the sandbox sees it."""

    route: Route

    def adapt(self, extras: "GrantExtras", home: str, logins: "Logins | None") -> None:
        """Put the proxy and placeholders in place of the owner's settings. `logins` is given with git's login."""

    def variables(self, home: str, env: Mapping[str, str]) -> dict[str, str]:
        """Laid over the program's `env`."""


@runtime_checkable
class HasNamespaces(Protocol):
    def private_route(self) -> Route: ...


def open_route(cell: object, tier: str) -> Route:
    if isinstance(cell, HasNamespaces):
        return cell.private_route()
    # Under Landlock the server makes each connection, and lets only this program reach this port.
    token = "" if tier == "landlock" else os.urandom(16).hex()
    return Route(socket.create_server(("127.0.0.1", 0), backlog=socket.SOMAXCONN), token)
