"""Why a change can't be kept, and how many such reasons become one refusal."""

import re
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import NamedTuple

from pinfold.guard.decision import Code, Decision, Effect, deny
from pinfold.guard.globs import fold
from pinfold.guard.paths import PathRules

_NAMED = 20
_GRAVEST_FIRST = (Code.SECRET_PATH, Code.PROTECTED_PATH, Code.OUTSIDE_ROOT, Code.OUTSIDE_SCOPE)
_SAYINGS = {
    Code.SECRET_PATH: "is a secret",
    Code.PROTECTED_PATH: "is protected",
    Code.OUTSIDE_SCOPE: "is outside the write scope",
}


class Fault(NamedTuple):
    path: str
    code: Code
    saying: str
    """What is wrong, worded to follow the path: `is protected`."""
    rule: str
    hint: str
    excusable: bool = False
    """The owner may accept it, if a switch, pull, merge or rebase brought it."""


def write_fault(paths: PathRules, path: str, *, directory: bool = False) -> Fault | None:
    decision = paths.decide_write(path, directory=directory)
    if decision.code is None:
        return None
    excusable = decision.code is not Code.SECRET_PATH
    return Fault(path, decision.code, _SAYINGS[decision.code], decision.rule, decision.hint, excusable)


def ceiling_fault(path: str, ceiling: Effect) -> Fault:
    saying = f"was changed, which is {Effect.EDIT.label}, above the ceiling of {ceiling.label}"
    return Fault(path, Code.EFFECT_TOO_HIGH, saying, "max_effect", "run it in a way that changes no file")


def violation(faults: Iterable[Fault]) -> Decision | None:
    """One denial that names the paths, with the code, rule and hint of the gravest fault."""
    by_path: dict[str, Fault] = {}
    for fault in sorted(faults, key=_gravity):
        by_path.setdefault(fault.path, fault)
    if not by_path:
        return None
    named = list(by_path.values())[:_NAMED]
    groups: dict[str, list[str]] = {}
    for fault in named:
        groups.setdefault(fault.saying, []).append(f"`{fault.path}`")
    clauses = [
        f"{names[0]} {saying}" if len(names) == 1 else f"each of {', '.join(names)} {saying}"
        for saying, names in groups.items()
    ]
    if more := len(by_path) - len(named):
        clauses.append(f"and {more} more")
    return deny(Effect.EDIT, named[0].code, "; ".join(clauses), named[0].rule, named[0].hint)


def _gravity(fault: Fault) -> int:
    return _GRAVEST_FIRST.index(fault.code) if fault.code in _GRAVEST_FIRST else len(_GRAVEST_FIRST)


def symlink_fault(paths: PathRules, path: str) -> Fault | None:
    """A symlink at `.github` would make any directory's `workflows/` the protected one."""
    rule = paths.protect_rule(path, directory=True) or next(_rules_leading_through(paths, path), None)
    if rule is None:
        return None
    saying = "is a link where a folder of protected paths belongs"
    return Fault(path, Code.PROTECTED_PATH, saying, rule, "make it a real folder", excusable=True)


def _rules_leading_through(paths: PathRules, path: str) -> Iterator[str]:
    parts = fold(path).split("/")
    for pattern in paths.policy.sealed.patterns:
        if _leads_through(pattern, parts):
            yield "the policy and the running server are never written"
    for layer in paths.policy.layers:
        for pattern in layer.protect.patterns:
            if _leads_through(pattern, parts):
                yield layer.cite(f"paths.protect `{pattern}`")


def _leads_through(pattern: str, parts: list[str]) -> bool:
    """Whether the pattern names `parts` as a directory on its way. A leading `**` alone names none."""
    return any(
        (start[-1] == "**" or fnmatchcase(parts[-1], start[-1])) and _matches(start, parts)
        for start in _starts(pattern)
    )


@lru_cache(maxsize=4096)
def _starts(pattern: str) -> list[list[str]]:
    if pattern.startswith("!") or "/" not in pattern.strip("/"):
        return []
    plain = re.sub(r"\\(.)", r"[\1]", fold(pattern).replace("[^", "[!"))
    segments = [segment for segment in plain.split("/") if segment not in ("", ".")]
    starts = (segments[:length] for length in range(1, len(segments) + (segments[-1] == "**")))
    return [start for start in starts if set(start) != {"**"}]


def _matches(segments: list[str], parts: list[str]) -> bool:
    if not segments:
        return not parts
    if segments[0] == "**":
        return any(_matches(segments[1:], parts[skipped:]) for skipped in range(len(parts) + 1))
    return bool(parts) and fnmatchcase(parts[0], segments[0]) and _matches(segments[1:], parts[1:])
