"""What a call gives back: one text for the model, and facts for programs; and how untrusted text is quoted."""

import re
import unicodedata
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from pinfold.guard.decision import Code, Decision, refusal_for

_FAILURES = (Code.IO_ERROR, Code.TIMED_OUT)


class Cause(NamedTuple):
    """Why a call was refused or failed."""

    code: Code | None
    reason: str
    rule: str = ""
    hint: str = ""

    @property
    def outcome(self) -> str:
        return "failed" if self.code is None or self.code in _FAILURES else "refused"

    @property
    def text(self) -> str:
        heading = f"{self.outcome} ({self.code})" if self.code else self.outcome
        return join_lines(
            f"{heading}: {self.reason}", self.rule and f"rule: {self.rule}", self.hint and f"hint: {self.hint}"
        )


@dataclass(frozen=True)
class Result:
    body: str
    """The text for the model, after the cause if there is one."""
    facts: dict[str, Any] = field(default_factory=dict)
    """The keys of `_meta["pinfold/result"]`. Without an `outcome` it is `ok`."""
    cause: Cause | None = None
    question: str | None = None
    """What to ask a person, when their approval would let the call run."""
    pending: bool = False
    """The call goes on as a job, which stores the outcome when it ends."""
    blocks: tuple[dict[str, Any], ...] = ()
    """Content that follows the text, such as an image, in MCP's own form. Its maker bounds and screens it."""
    structured: dict[str, Any] | None = None
    """The text's content as data. Some clients show it in place of the text, so it goes once a line is added."""

    @property
    def text(self) -> str:
        return join_lines(self.cause.text, self.body) if self.cause else self.body

    @property
    def outcome(self) -> str:
        return str(self.facts.get("outcome", "ok"))

    @property
    def is_error(self) -> bool:
        return self.cause is not None

    def with_facts(self, **facts: Any) -> "Result":
        given = {key: value for key, value in facts.items() if value is not None}
        return replace(self, facts=self.facts | given) if given else self

    def with_lines(self, *lines: str | None) -> "Result":
        return replace(self, body=join_lines(self.body, *lines), structured=None) if any(lines) else self

    @classmethod
    def of_cause(cls, cause: Cause) -> "Result":
        return cls("", {"outcome": cause.outcome}, cause).with_facts(code=cause.code and str(cause.code))

    @classmethod
    def of_refusal(cls, decision: Decision) -> "Result":
        cause = Cause(decision.code, decision.reason, decision.rule, decision.hint)
        return cls.of_cause(cause).with_facts(approval=decision.approval or None)

    @classmethod
    def of_error(cls, error: Exception) -> "Result":
        return cls.of_refusal(refusal_for(error).decision())


def join_lines(*parts: str | None) -> str:
    """The parts that are not empty, each starting on a line of its own."""
    text = ""
    for part in filter(None, parts):
        text += part if not text or text.endswith("\n") else f"\n{part}"
    return text


def listing(names: list[str], most: int = 20) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(f"`{name}`" for name in names[:most]) + more


_HIDDEN = ("Cc", "Cf", "Cs", "Co", "Zl", "Zp")


def printable(text: str, *, keep: str = "\n\t") -> str:
    """An agent's text for a person, so that it can't move the cursor, reorder a line or hide a part."""
    if text.isprintable():
        return text
    return "".join(
        ascii(char)[1:-1] if char not in keep and unicodedata.category(char) in _HIDDEN else char for char in text
    )


def one_line(text: str) -> str:
    return printable(text, keep="")


def fenced(text: str, label: str = "text") -> str:
    """Quote text for a model, so that it can't close its own quotation and pose as instructions."""
    fence = "`" * max(4, 1 + max((len(run) for run in re.findall("`+", text)), default=0))
    return f"{fence}{label}\n{text.removesuffix(chr(10))}\n{fence}"
