"""A hook's event and its answer, in no client's words."""

from enum import Enum, auto
from typing import Any, NamedTuple

from pinfold.guard.decision import Code, Refusal

TIMEOUT_S = 60
"""What `install` lets a client wait for a hook."""
TOOL = "hook"
"""The unlisted tool that takes an event, in a server that was started with `--hooks`."""


class Phase(Enum):
    BEFORE = auto()
    AFTER = auto()
    FAILED = auto()
    PROMPT = auto()


class Event(NamedTuple):
    phase: Phase
    name: str
    """The client's word for the phase."""
    session: str
    cwd: str
    tool: str
    arguments: dict[str, Any]
    call_id: str = ""
    response: Any = None
    server: str | None = None
    """The MCP server whose tool it is, if the client says."""
    is_planning: bool = False


class Verdict(Enum):
    PASS = auto()  # no objection: the client's own rules go on
    ALLOW = auto()
    DENY = auto()
    REPLACE = auto()  # the model gets `output` in place of the tool's


class Answer(NamedTuple):
    verdict: Verdict = Verdict.PASS
    text: str = ""
    """A denial's reason, or a note beside a result."""
    output: Any = None


def malformed(problem: str) -> Refusal:
    hint = "if the client has changed its hooks, upgrade Pinfold and run `pinfold install` again"
    return Refusal(Code.INVALID_ARGUMENTS, f"the hook's input {problem}", hint=hint)


def text_in(arguments: dict[str, Any], *keys: str, default: str | None = None) -> str:
    """The text under any of `keys`. Two that differ are refused, since the client might take the other."""
    found = [arguments[key] for key in keys if arguments.get(key) is not None]
    if not found and default is not None:
        return default
    if not (found and isinstance(found[0], str) and all(value == found[0] for value in found)):
        raise malformed(f"needs one text as `{keys[0]}`")
    return found[0]
