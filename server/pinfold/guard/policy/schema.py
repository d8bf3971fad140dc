"""The shape of `.pinfold.toml`."""

import re
from collections.abc import Iterable
from string import Template
from typing import Annotated, Literal, Self

from pydantic_core import CoreConfig

from pinfold.guard.decision import Effect
from pinfold.guard.globs import PathSet
from pinfold.guard.hosts import host_of_url, parse_pattern
from pinfold.guard.models import Field, Model, Validator

POLICY_NAME = ".pinfold.toml"
PROFILES = ("read-only", "standard", "connected", "autonomous")
SEVERITIES = ("low", "medium", "high", "critical")


def _lower(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


def names_a_file(extends: str) -> bool:
    return extends.strip().lower().endswith(".toml") and "\0" not in extends


def _valid_base(text: str) -> str:
    if names_a_file(text):
        return text.strip()
    if (name := text.strip().lower()) not in PROFILES:
        raise ValueError(f"`{text}` is no profile; name one of {', '.join(map(repr, PROFILES))}, or a `.toml` file")
    return name


def _valid_pattern(text: str) -> str:
    PathSet([text])
    return text


def _valid_match(text: str) -> str:
    if odd := next((char for char in text if not char.isprintable()), None):
        raise ValueError(f"`{text}` holds the invisible character U+{ord(odd):04X}; use plain spaces")
    return text


def _valid_endpoint(text: str) -> str:
    host, _, port = text.rpartition(":")
    local = host in ("localhost", "127.0.0.1", "[::1]") and port.isdecimal() and 0 < int(port) < 65536
    if not (local or text.startswith(("/", "~/"))):
        raise ValueError(f"`{text}` is no local service; write `localhost:PORT` or the absolute path of a socket")
    return text


def _valid_host(text: str) -> str:
    parse_pattern(text)
    return text


def _valid_url(text: str) -> str:
    text = text.strip()
    host, scheme = host_of_url(text), text.partition("://")[0].lower()
    if "@" in text.partition("://")[2].partition("/")[0]:
        raise ValueError("the address holds a login; put it in `headers`, from a variable")
    if not (host and (scheme == "https" or (scheme == "http" and host.is_loopback))):
        raise ValueError(f"`{text}` is no address of a server; start it with `https://`, or `http://` for this machine")
    return text


def _valid_server_name(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9]+([_-][A-Za-z0-9]+)*", text) or len(text) > 24:
        raise ValueError(f"`{text}` can't name a server; use up to 24 letters and digits, and single `-` or `_`")
    return text


def _valid_outside_path(text: str) -> str:
    if not text.startswith(("/", "~/")):
        raise ValueError(f"`{text}` must be an absolute path or start with `~/`")
    return text


def _valid_inside_path(text: str) -> str:
    if text.startswith(("/", "~")) or ".." in text.split("/") or not text.isprintable():
        raise ValueError(f"`{text}` is no path in the repo; write it from the root, as in `docs/security.md`")
    return text


Level = Annotated[Effect, Validator("before", Effect.parse)]
Pattern = Annotated[str, Validator("after", _valid_pattern)]
HostText = Annotated[str, Validator("after", _valid_host)]
OutsidePath = Annotated[str, Validator("after", _valid_outside_path)]
Match = Annotated[str, Field(pattern=r"\S"), Validator("after", _valid_match)]
Severity = Annotated[Literal["low", "medium", "high", "critical"], Validator("before", _lower)]
Base = Annotated[str, Validator("after", _valid_base)]
Positive = Annotated[int, Field(gt=0)]
Lane = Annotated[str, Field(pattern=r"^[a-z0-9][a-z0-9_-]{0,39}$")]


class Table(Model):
    model_config = CoreConfig(strict=True)


class Paths(Table):
    write: list[Pattern] = Field(default=["**"], description="Globs, anchored at the root, that may be written.")
    protect: list[Pattern] = Field(default=[], description="Gitignore patterns that are never written.")
    secrets: list[Pattern] = Field(default=[], description="Gitignore patterns that are never read or written.")
    scratch: list[Pattern] = Field(default=[], description="Caches and build output that commands may write.")
    allow_credentials: list[Pattern] = Field(
        default=[], description="Files that may hold text that looks like a credential."
    )


class Rule(Table):
    match: Match = Field(description="The program and its leading operands.")
    effect: Level | None = Field(
        default=None, description="Its level. A rule can raise the catalogue's, never lower it."
    )
    decision: Annotated[Literal["deny", "ask", "approved"] | None, Validator("before", _lower)] = None
    why: str = Field(default="", description="Shown in refusals and questions.")
    env: list[str] = Field(default=[], description="Variables granted to this program and its children.")
    read: list[OutsidePath] = Field(default=[], description="Paths outside the repo granted to them.")
    examples: list[str] = Field(default=[], description="Commands that the rule must match.")
    counterexamples: list[str] = Field(default=[], description="Commands that it must not match.")


class Commands(Table):
    unlisted: Annotated[Literal["ask", "deny", "confine"], Validator("before", _lower)] = "ask"
    only: list[Match] | None = Field(default=None, description="If set, nothing else runs.")
    rule: list[Rule] = Field(default=[])


class Environment(Table):
    passed: list[str] = Field(default=[], alias="pass", description="Variables of the server that commands get.")
    set: dict[str, str] = Field(default={}, description="Variables that commands get with a fixed value.")
    path: list[str] = Field(default=[], description="Folders put first on PATH.")
    read: list[OutsidePath] = Field(default=[], description="Paths outside the repo that commands may read.")
    secrets: list[Pattern] = Field(default=[], description="Secret files that programs below E3 may load.")
    connect: list[Annotated[str, Validator("after", _valid_endpoint)]] = Field(
        default=[], description="Local services that commands may reach from E1."
    )
    listen: list[Annotated[int, Field(gt=0, lt=65536)]] = Field(
        default=[], description="Ports of background jobs that the owner's browser may reach."
    )


class Network(Table):
    read: list[HostText] = Field(default=[], description="Hosts that programs may read from, at E3 and above.")
    publish: list[HostText] = Field(default=[], description="Hosts that programs may also write to, at E4.")
    deny: list[HostText] = Field(default=[], description="Hosts that are never reached, whatever else lists them.")
    tunnel: list[HostText] = Field(default=[], description="Listed hosts whose TLS is not opened or checked.")


class Server(Table):
    command: Annotated[list[str], Field(min_length=1)] | None = Field(
        default=None, description="The program and its arguments, for a server on stdio."
    )
    url: Annotated[str, Validator("after", _valid_url)] | None = Field(default=None, description="For streamable HTTP.")
    env: list[str] = Field(default=[], description="Variables that it gets, or that `headers` may name.")
    headers: dict[str, str] = Field(default={}, description="Sent to `url`, with each `${VARIABLE}` filled in.")
    read: list[OutsidePath] = Field(default=[], description="Paths outside the repo that it may read.")
    hosts: list[HostText] = Field(default=[], description="Hosts that it may read from, and write to at E4.")
    tools: dict[str, Level] = Field(default={}, description="Levels, in place of those that its annotations give.")
    writes: list[str] = Field(default=[], description="Tools that may change the repo, as a command may.")
    timeout_s: Positive | None = Field(default=None, description="How long it may be silent. Else `limits.wait_s`.")

    @property
    def is_remote(self) -> bool:
        host = host_of_url(self.url or "")
        return host is not None and not host.is_loopback

    def model_check(self) -> Self:
        if (self.command is None) == (self.url is None):
            raise ValueError("a server has either `command` or `url`; give one of them")
        if self.command and self.headers:
            raise ValueError("`headers` are for a server with `url`; use `env`")
        if self.url and self.writes:
            raise ValueError("a server with `url` runs elsewhere, and can't be given the repo; remove `writes`")
        for name, text in self.headers.items():
            if not (Template(text).is_valid() and set(Template(text).get_identifiers()) <= set(self.env)):
                raise ValueError(f"the header `{name}` names a variable that is not in `env`; add it, or write `$$`")
        return self


class Approvals(Table):
    hold_changes: bool = Field(default=False, description="Keep a change to a closed path for the owner to apply.")
    undoable: Annotated[Literal["run", "ask"], Validator("before", _lower)] = Field(
        default="ask", description="Local acts that always ask, where undo can take all of it back."
    )
    days: Annotated[float, Field(gt=0, le=3650)] = Field(default=7, description="How long a request waits.")
    dialog: bool = Field(default=True, description="Also ask in the client, which may wait there for an answer.")


class Blocking(Table):
    plan: Severity = "high"
    code: Severity = "high"


class LaneSettings(Table):
    prompt: str = Field(default="", description="What this lane's reviewer looks for.")
    prompt_file: Annotated[str, Validator("after", _valid_inside_path)] = Field(
        default="", description="A file of the repo that says so, read as it stood before the task."
    )
    paths: list[Pattern] | None = Field(
        default=None, min_length=1, description="Gitignore patterns. The lane is needed only if one of these changed."
    )
    blocking: Severity | None = Field(default=None, description="The severity from which its findings block.")
    advisory: bool = Field(default=False, description="Its verdict is shown, and never blocks.")
    browser: bool = Field(default=False, description="An approval needs a screenshot that the reviewer took and read.")
    model: str | None = Field(default=None, min_length=1, description="Its reviewer in `pinfold run`.")
    timeout_s: Positive | None = Field(default=None, description="How long that reviewer may take.")

    def covers(self, changed: Iterable[str]) -> bool:
        return self.paths is None or any(map(PathSet(self.paths, folded=True).match, changed))


class Review(Table):
    require: list[Annotated[Literal["edit", "commit", "publish", "finish"], Validator("before", _lower)]] = Field(
        default=[]
    )
    lanes: list[Lane] = Field(default=["code"], min_length=1, description="Each lane must approve.")
    independent: bool = Field(default=False, description="Only a reviewer-role server or a person can approve.")
    inline_fixes: bool = Field(default=False, description="A reviewer may edit in scope.")
    blocking: Blocking = Field(default_factory=Blocking, description="The severity from which a finding blocks.")
    max_rounds: Positive = 10
    lane: dict[Lane, LaneSettings] = Field(default={}, description="The settings of each lane, by its name.")

    def of(self, lane: str) -> LaneSettings:
        return self.lane.get(lane) or LaneSettings()

    def threshold(self, lane: str, kind: str) -> str:
        return self.of(lane).blocking or str(getattr(self.blocking, kind))


class Limits(Table):
    output_chars: Annotated[int, Field(ge=200)] = Field(default=30_000, description="A page of a file or of output.")
    write_bytes: Positive = Field(default=10 * 2**20, description="The largest file that a file tool writes.")
    timeout_s: Positive = Field(default=600, description="The longest that a command in the foreground runs.")
    wait_s: Positive = Field(default=50, description="After this, a running command becomes a job.")
    jobs: Positive = Field(default=16, description="Commands that run at once.")
    processes: Positive = Field(default=4096, description="Processes and threads of one command.")
    memory_mb: Positive = Field(default=16_384, description="Memory in use by one command.")
    stored_output_bytes: Positive = Field(default=2 * 2**30, description="Output kept on disk for `read_job`.")
    written_bytes: Positive = Field(default=50 * 2**30, description="What one command may write.")
    undo_bytes: Positive = Field(default=2 * 2**30, description="Earlier contents kept for undo.")
    undo_days: Positive = Field(default=30, description="How long they are kept.")
    home_bytes: Positive = Field(default=20 * 2**30, description="The home that commands keep between runs.")
    cache_bytes: Positive = Field(default=20 * 2**30, description="Downloaded packages.")


class PolicyFile(Table):
    """Pinfold's policy for one repo."""

    version: Literal[1]
    extends: Base = Field(default="standard", description="A profile, or another policy file.")
    max_effect: Level = Field(default=Effect.EDIT, description="Calls up to this level run unasked.")
    ask_up_to: Level = Field(default=Effect.PUBLISH, description="Calls up to this level run with a person's approval.")
    paths: Paths = Field(default_factory=Paths)
    commands: Commands = Field(default_factory=Commands)
    environment: Environment = Field(default_factory=Environment)
    network: Network | None = Field(default=None, description="Without this table, E3 means the whole network.")
    servers: dict[Annotated[str, Validator("after", _valid_server_name)], Server] = Field(
        default={}, description="Other MCP servers, whose tools are published as `NAME__TOOL`."
    )
    approvals: Approvals = Field(default_factory=Approvals)
    review: Review = Field(default_factory=Review)
    limits: Limits = Field(default_factory=Limits)
