"""Hosts, and the patterns of `[network]` that name them. A host has one spelling, for matching and for dialling."""

import ipaddress
import re
from collections.abc import Container, Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

REGISTRIES, REMOTES = GROUPS = ("@registries", "@remotes")
USUAL_PORTS = (443, 80, 22)

_AUTHORITY = re.compile(r"(\[[0-9a-fA-F:.]+\]|[^\s:/\\@\[\]%?#]+)(?::([0-9]{1,5}))?")
_NAME = re.compile(r"(?:[a-z0-9_-]{1,63}\.)*[a-z0-9_-]{1,63}")
# The C library reads `127.1` and `0x7f000001` as addresses.
_NUMERIC = re.compile(r"(?:.*\.)?(?:[0-9]+|0x[0-9a-f]*)")
_LONGEST_NAME = 253
_URL = re.compile(r"([a-z+]+)://(?:[^/?#\\]*@)?([^/?#\\]*)", re.IGNORECASE)
_SCP_LIKE = re.compile(r"(?:[^/:@]*@)?(\[[^/\]]+\]|[^/:]+):(?!//|:)")
_PORTS = {"http": 80, "https": 443, "ssh": 22, "git+ssh": 22, "ssh+git": 22}
_NOT_PUBLIC = (".localhost", ".local", ".internal", ".test", ".invalid", ".example")


@dataclass(frozen=True, order=True)
class Host:
    name: str
    """In lower-case ASCII with no final dot, or an address in its shortest form with no brackets."""
    port: int

    @classmethod
    def parse(cls, authority: str, default_port: int) -> "Host":
        """Raises ValueError unless it is `NAME` or `NAME:PORT`."""
        name, port = _split(authority)
        return cls(name, port or default_port)

    @property
    def is_address(self) -> bool:
        return ":" in self.name or bool(_NUMERIC.fullmatch(self.name))

    @property
    def is_loopback(self) -> bool:
        return ipaddress.ip_address(self.name).is_loopback if self.is_address else self.is_literal

    @property
    def is_literal(self) -> bool:
        """It says itself where it leads, so nothing is looked up."""
        return self.is_address or f".{self.name}".endswith(".localhost")

    @property
    def is_public(self) -> bool:
        return "." in self.name and not self.is_address and not self.name.endswith(_NOT_PUBLIC)

    @property
    def authority(self) -> str:
        return f"[{self.name}]:{self.port}" if ":" in self.name else f"{self.name}:{self.port}"

    def __str__(self) -> str:
        """As a policy would list it."""
        return self.authority.rpartition(":")[0] if self.port in USUAL_PORTS else self.authority


class HostPattern(NamedTuple):
    name: str
    """A host's name, `*.` and a domain, `*`, or a group."""
    port: int | None = None

    def matches(self, host: Host, groups: Container[str], *, any_port: bool) -> bool:
        if self.name in GROUPS:
            return self.name in groups
        if not (host.port == self.port if self.port else any_port or host.port in USUAL_PORTS):
            return False
        if self.name.startswith("*."):
            return host.name.endswith(self.name[1:])
        # To allow this machine or an address, it has to be named.
        return self.name == host.name or (self.name == "*" and (any_port or not host.is_literal))


@lru_cache(maxsize=4096)
def parse_pattern(text: str) -> HostPattern:
    """Raises ValueError, with the problem and the fix parted by `; `."""
    text = text.strip()
    if text.startswith("@"):
        if text.lower() not in GROUPS:
            raise ValueError(f"`{text}` is no group of hosts; use `{REGISTRIES}` or `{REMOTES}`")
        return HostPattern(text.lower())
    if "/" in text:
        bare = text.rpartition("://")[2].partition("/")[0].rpartition("@")[2]
        raise ValueError(f"`{text}` is more than a host; write `{bare or 'example.com'}`, with no scheme or path")
    if text.partition(":")[0] == "*":
        return HostPattern("*", _split(f"any{text[1:]}")[1])
    name, port = _split(text.removeprefix("*."))
    if text.startswith("*.") and Host(name, 0).is_address:
        raise ValueError(f"`{text}` has a wildcard before an address; list each address")
    return HostPattern(f"*.{name}" if text.startswith("*.") else name, port)


def first_match(patterns: Iterable[str], host: Host, groups: Container[str], *, any_port: bool = False) -> str | None:
    """The registries are tried last, since finding them can start programs."""
    ordered = sorted(patterns, key=lambda text: parse_pattern(text).name == REGISTRIES)
    return next((text for text in ordered if parse_pattern(text).matches(host, groups, any_port=any_port)), None)


def host_of_url(url: str) -> Host | None:
    found = _URL.match(url)
    return _host_or_none(found[2], _PORTS[found[1].lower()]) if found and found[1].lower() in _PORTS else None


def host_of_remote(remote: str) -> Host | None:
    """Of a git address, which may also be `user@host:path`. None for a path or a remote's name."""
    found = _SCP_LIKE.match(remote)
    return _host_or_none(found[1], 22) if found else host_of_url(remote)


def _host_or_none(authority: str, default_port: int) -> Host | None:
    try:
        return Host.parse(authority, default_port)
    except ValueError:
        return None


def _split(authority: str) -> tuple[str, int | None]:
    invalid = ValueError(
        f"`{authority[:300]}` is no host; write `example.com`, `*.example.com`, `example.com:8443` or `[::1]:8443`"
    )
    if not (found := _AUTHORITY.fullmatch(authority)) or (found[2] and not 0 < int(found[2]) < 65536):
        raise invalid
    try:
        return _canonical(found[1]), int(found[2]) if found[2] else None
    except ValueError:
        raise invalid from None


def _canonical(name: str) -> str:
    if name.startswith("["):
        address = ipaddress.IPv6Address(name[1:-1])
        return str(address.ipv4_mapped or address)
    name = (name if name.isascii() else name.encode("idna").decode()).lower().removesuffix(".")
    if _NUMERIC.fullmatch(name):
        return str(ipaddress.IPv4Address(name))
    if len(name) > _LONGEST_NAME or not _NAME.fullmatch(name):
        raise ValueError(name)
    return name
