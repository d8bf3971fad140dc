"""Making a policy file's patterns relative to the root: those of a file above it, absolute paths, lists in one string.

All of it only narrows. A pattern that would grant more if it were read kindly is left as it is, with a warning.
"""

import os
import re
from collections.abc import Callable, Iterator, Sequence

from pinfold.guard.globs import PathSet, Scope
from pinfold.guard.policy.compose import Source
from pinfold.guard.policy.schema import LaneSettings, PolicyFile

_COMMA = re.compile(r"\s*,\s*(?![^\[]*\])")
_WILDCARD = re.compile(r"(?<!\\)[*?\[]")
_HOMES = ("home", "Users")


def as_meant(source: Source, directories: Sequence[str]) -> Source:
    """Add what each `protect` and `secrets` pattern was meant as. `directories` are the names of the file's own."""

    def with_meanings(patterns: list[str]) -> list[str]:
        return [each for text in patterns for each in (text, *_meanings(text, directories))]

    return _edited(
        source, lambda file: _with_paths(file, with_meanings(file.paths.protect), with_meanings(file.paths.secrets))
    )


def seen_from(source: Source, prefix: str, *, keep_scope: bool = True) -> Source:
    """The same restrictions, for a root that lies at `prefix` beneath the file."""

    def match_from_root(match: str) -> list[str]:
        return list(dict.fromkeys([match, re.sub(rf"(?<![^\s'\"])(\./)?{re.escape(prefix)}/", "./", match)]))

    def edit(file: PolicyFile) -> PolicyFile:
        paths, commands = file.paths, file.commands
        write = rebase(paths.write, prefix, scope=True) if keep_scope else ["**"]
        rules = [it.model_copy(update={"match": match}) for it in commands.rule for match in match_from_root(it.match)]
        only = commands.only and [each for match in commands.only for each in match_from_root(match)]
        file = _with_paths(file, rebase(paths.protect, prefix), rebase(paths.secrets, prefix), write=write)
        review = file.review.model_copy(update={"lane": {name: moved(it) for name, it in file.review.lane.items()}})
        commands = commands.model_copy(update={"rule": rules, "only": only})
        return file.model_copy(update={"commands": commands, **({"review": review} if review.lane else {})})

    def moved(lane: LaneSettings) -> LaneSettings:
        prompt_file = lane.prompt_file and os.path.relpath(lane.prompt_file, prefix)
        return lane.model_copy(update={"paths": lane.paths and rebase(lane.paths, prefix), "prompt_file": prompt_file})

    return _edited(source, edit)


def rebase(patterns: Sequence[str], prefix: str, *, scope: bool = False) -> list[str]:
    """Patterns that match a path exactly when `patterns` match it beneath `prefix`."""
    return [
        "!" * text.startswith("!") + body
        for text in patterns
        for body in dict.fromkeys(_beneath(text.removeprefix("!"), prefix.split("/"), scope))
    ]


def warnings(source: Source, directories: Sequence[str]) -> Iterator[str]:
    """The patterns that can't match as they are written."""
    lists = {f"paths.{key}": patterns for key, patterns in source.written.paths}
    for key, patterns in (lists | {"environment.secrets": source.written.environment.secrets}).items():
        for text in patterns:
            sign, body = "!" * text.startswith("!"), text.removeprefix("!")
            place = f"`{text}` in {key} of {source.name}"
            if meant := _meanings(body, directories):
                fixed = ", ".join(f'"{sign}{each}"' for each in meant)
                holds = key in ("paths.protect", "paths.secrets") and not sign
                effect = "can't match as it is written, and is read as" if holds else "matches nothing; write"
                yield f"{place} {effect} {fixed}"
            for part in _COMMA.split(body)[1:]:
                if part.startswith("!"):
                    yield f"{place}: `{part}` exempts nothing; give it quotes of its own"
            if not meant and _lies_elsewhere(body, directories[0]):
                yield f"{place} matches nothing in the repo; a pattern is relative to it, as in `config/prod.yml`"


def _meanings(text: str, directories: Sequence[str]) -> list[str]:
    if text.startswith("!"):
        return []
    parts = [part for part in _COMMA.split(text) if not part.startswith("!")]
    meant = (_relative(part, directories) or part for part in parts)
    return [each for each in meant if each != text and _is_valid(each)]


def _relative(text: str, directories: Sequence[str]) -> str | None:
    """An absolute path in the repo, which may be spelt through a symlink."""
    parts = text.split("/")
    for length in range(2, len(parts) + 1) if text.startswith("/") and "\0" not in text else ():
        start, rest = "/".join(parts[:length]), "/".join(parts[length:])
        # In a repo at `/app`, the pattern `/app/` means its folder `app`.
        if os.path.realpath(start) in directories and (start.strip("/").count("/") or rest.strip("*/")):
            return f"/{rest or '**'}"
    return None


def _lies_elsewhere(body: str, directory: str) -> bool:
    first, slash, rest = body.removeprefix("/").partition("/")
    if not (slash and rest) or os.path.lexists(f"{directory}/{first}"):
        return False
    is_absolute = body.startswith("/") and (first in _HOMES or os.path.isdir(f"/{first}"))
    return is_absolute or first.startswith("$") or first == "file:"


def _is_valid(text: str) -> bool:
    try:
        PathSet([text])
    except ValueError:
        return False
    return True


def _beneath(body: str, parts: list[str], scope: bool) -> Iterator[str]:
    body = re.sub(r"^\.(/+|$)", "/", body)
    # The two matchers differ on `a/**/`: the directories in `a`, or all that it holds.
    body = re.sub(r"(?<=[^/])(/\*\*)+/$", "/", body) if scope else re.sub(r"(/\*\*)+/$", "/*/", body)
    segments, ending = [each for each in body.split("/") if each], "/" * body.endswith("/")
    if not scope and "/" not in body.rstrip("/") and segments:
        if any(_names(segments[0], part, scope) for part in parts):
            yield "**"
        yield body
        return
    # A write glob that ends in a wildcard does not reach into the directories that it matches.
    reaches_in = not (scope and _WILDCARD.search(body.rpartition("/")[2]))

    def rests(segments: list[str], parts: list[str]) -> Iterator[str]:
        if segments == ["**"] or (not segments and reaches_in):
            yield "**"
        elif segments and not parts:
            yield "/" + "/".join(segments) + ending
        elif segments and segments[0] == "**":
            yield from rests(segments[1:], parts)
            yield from rests(segments, parts[1:])
        elif segments and _names(segments[0], parts[0], scope):
            yield from rests(segments[1:], parts[1:])

    yield from rests(segments, parts)


def _names(segment: str, name: str, scope: bool) -> bool:
    matcher = Scope([f"/{segment}"]) if scope else PathSet([f"/{segment}"], folded=True)
    return matcher.match(name, directory=True) is not None


def _with_paths(file: PolicyFile, protect: list[str], secrets: list[str], **more: list[str]) -> PolicyFile:
    paths = file.paths.model_copy(update={"protect": protect, "secrets": secrets, **more})
    return file.model_copy(update={"paths": paths})


def _edited(source: Source, edit: Callable[[PolicyFile], PolicyFile]) -> Source:
    return source._replace(written=edit(source.written), full=edit(source.full))
