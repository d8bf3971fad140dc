"""A decision is data: the effect level, what was decided, by which rule, and what to do about it."""

import errno
from collections.abc import Iterable
from dataclasses import dataclass, replace
from enum import Enum, IntEnum, StrEnum
from functools import lru_cache
from typing import Literal, NamedTuple

from pinfold.logs import logger


class Effect(IntEnum):
    """How much a call may do. The code uses the words; `name` is the level as users and the wire have it."""

    E0 = OBSERVE = 0
    E1 = COMPUTE = 1
    E2 = EDIT = 2
    E3 = FETCH = 3
    E4 = PUBLISH = 4
    E5 = IRREVERSIBLE = 5

    @property
    def label(self) -> str:
        return f"{self.name} ({_NAMES[self]})"

    @classmethod
    def parse(cls, text: object) -> "Effect":
        """Read `E2`, `e2` or `edit`."""
        if isinstance(text, Effect):
            return text
        spelling = str(text).strip().lower()
        for effect in cls:
            if spelling in (effect.name.lower(), _NAMES[effect]):
                return effect
        raise ValueError(f"`{text}` is no effect level; use one of E0, E1, E2, E3, E4, E5")


_NAMES = ("observe", "compute", "edit", "fetch", "publish", "irreversible")


class Code(StrEnum):
    INVALID_ARGUMENTS = "invalid_arguments"
    POLICY_ERROR = "policy_error"
    OUTSIDE_ROOT = "outside_root"
    OUTSIDE_SCOPE = "outside_scope"
    PROTECTED_PATH = "protected_path"
    SECRET_PATH = "secret_path"
    SECRET_CONTENT = "secret_content"
    NOT_FOUND = "not_found"
    NOT_TEXT = "not_text"
    TOO_LARGE = "too_large"
    NO_MATCH = "no_match"
    AMBIGUOUS_MATCH = "ambiguous_match"
    STALE = "stale"
    CONFLICT = "conflict"
    UNSUPPORTED_SYNTAX = "unsupported_syntax"
    COMMAND_NOT_ALLOWED = "command_not_allowed"
    EFFECT_TOO_HIGH = "effect_too_high"
    APPROVAL_REQUIRED = "approval_required"
    REVIEW_REQUIRED = "review_required"
    TASK_INCOMPLETE = "task_incomplete"
    SANDBOX_UNAVAILABLE = "sandbox_unavailable"
    TIMED_OUT = "timed_out"
    IO_ERROR = "io_error"


class Refusal(Exception):
    """A call stops here. The reason is lower case with the input in backticks; advice goes in the hint."""

    def __init__(self, code: Code, reason: str, *, rule: str = "", hint: str = "", approval: str = "") -> None:
        super().__init__(reason)
        self.code, self.reason, self.rule, self.hint, self.approval = code, reason, rule, hint, approval

    def decision(self, effect: Effect = Effect.OBSERVE) -> "Decision":
        return Decision("deny", effect, self.code, self.reason, self.rule, self.hint, approval=self.approval)


class Asking(Enum):
    """The kinds of thing that a person can allow. Each value is how its keys are spelt in the store."""

    RULE = "rule {}"  # a program that one of the owner's rules asks about
    UNLISTED = "unlisted {}"  # a program that no rule lists
    PATH = "brings {}"  # a change to one path that git takes from another commit
    HOST = "host {}"  # one use of a host: `read example.com`
    USE = "{}"  # a program or tool at a level, with an option or with a variable: `git push at E4`


class ApprovalKey(NamedTuple):
    asking: Asking
    subject: str

    def __str__(self) -> str:
        return self.asking.value.format(self.subject)

    @classmethod
    def parse(cls, stored: str) -> "ApprovalKey":
        asking = next(asking for asking in Asking if stored.startswith(asking.value.format("")))
        return cls(asking, stored.removeprefix(asking.value.format("")))


@dataclass(frozen=True)
class Decision:
    answer: Literal["allow", "ask", "deny"]
    effect: Effect
    code: Code | None = None
    reason: str = ""
    rule: str = ""
    hint: str = ""
    asks: frozenset[ApprovalKey] = frozenset()
    """Each thing that a person would be allowing."""
    approval: str = ""
    """Its id in the owner's inbox, once it waits there."""

    @property
    def allowed(self) -> bool:
        return self.answer == "allow"

    def refusal(self) -> Refusal:
        return Refusal(self.code or Code.COMMAND_NOT_ALLOWED, self.reason, rule=self.rule, hint=self.hint)

    def enforce(self) -> None:
        if not self.allowed:
            raise self.refusal()


@lru_cache(maxsize=256)
def allow(effect: Effect, rule: str = "") -> Decision:
    return Decision("allow", effect, rule=rule)


def deny(effect: Effect, code: Code, reason: str, rule: str = "", hint: str = "") -> Decision:
    return Decision("deny", effect, code, reason, rule, hint)


def ask(effect: Effect, key: ApprovalKey, reason: str, rule: str = "", hint: str = "") -> Decision:
    return Decision("ask", effect, Code.APPROVAL_REQUIRED, reason, rule, hint, frozenset({key}))


def strictest(decisions: Iterable[Decision]) -> Decision:
    """The decision on a whole: its first denial, else all its questions as one, at its highest level."""
    parts = list(decisions)
    if not parts:
        return allow(Effect.OBSERVE)
    highest = max(parts, key=lambda part: part.effect)
    if not (held := [part for part in parts if part.answer != "allow"]):
        return highest
    for part in held:
        if part.answer == "deny":
            return replace(part, effect=highest.effect)
    questions = sorted(held, key=lambda part: -part.effect)
    reasons = dict.fromkeys(question.reason for question in questions)
    asks = frozenset().union(*(question.asks for question in questions))
    return replace(questions[0], effect=highest.effect, reason="; ".join(reasons), asks=asks)


_HINTS = {
    errno.ENOSPC: "the disk is full; nothing was changed",
    errno.EDQUOT: "the disk quota is used up; nothing was changed",
    errno.ENAMETOOLONG: "use a shorter name",
    errno.EACCES: "the file's or its folder's permissions forbid it",
}


def refusal_for(error: Exception) -> Refusal:
    """Whatever goes wrong, a bug included, ends as a refusal."""
    if isinstance(error, Refusal):
        return error
    if isinstance(error, OSError):
        where = f" at `{error.filename}`" if isinstance(error.filename, str) else ""
        reason = f"{str(error.strerror or error).lower()}{where}"
        return Refusal(Code.IO_ERROR, reason, hint=_HINTS.get(error.errno or 0, ""))
    logger().error("a call failed unexpectedly", exc_info=error)
    reason = f"Pinfold failed with {type(error).__name__}"
    return Refusal(Code.IO_ERROR, reason, hint="this is a bug in Pinfold; the server's stderr has the details")
