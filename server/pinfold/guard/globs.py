"""The one path matcher. Paths are relative to the root, with `/` between their parts."""

import re
import unicodedata
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property, lru_cache

from pinfold.guard.gitignore import AT_ANY_DEPTH, ITSELF, ITSELF_OR_BENEATH, translate

_WILDCARD = re.compile(r"(?<!\\)[*?\[]")
_WORD = re.compile("[A-Za-z0-9]+")
_IGNORED_BY_HFS = re.compile("[\u200c-\u200f\u202a-\u202e\u206a-\u206f\ufeff]")
_IGNORED_BY_NTFS = re.compile(r"(?<=[^/.])[. ]+(?=/|\Z)|::\$[a-z_]+(?=/|\Z)")
_FOLDS_TO_LOWER_CASE = re.compile(r"[ -9;-~]*[!-\-0-9;-~]").fullmatch  # ASCII, no `:`, and no `.` or space at the end


@lru_cache(maxsize=256)
def fold(path: str) -> str:
    """One spelling for all the names that some filesystem takes for the same file."""
    if not path.isascii():
        path = unicodedata.normalize("NFC", _IGNORED_BY_HFS.sub("", unicodedata.normalize("NFD", path)).casefold())
    path = path.lower()
    may_differ = "./" in path or " /" in path or "::" in path or path.endswith((".", " "))
    return _IGNORED_BY_NTFS.sub("", path) if may_differ else path


def literal(path: str) -> str:
    """The pattern that matches just this path, and what lies beneath it."""
    return "/" + re.sub(r"([\\*?\[\]{} ])", r"\\\1", path)


@dataclass(frozen=True)
class Glob:
    text: str
    include: bool
    source: str
    """A regex that is searched in a path; a directory's path ends with `/`."""
    needle: str = ""
    """Plain text that every match holds, so that most regexes need never be compiled."""

    @cached_property
    def regex(self) -> re.Pattern[str]:
        return re.compile(self.source, re.DOTALL)


class PathSet:
    """Gitignore patterns, of which the last that matches a path or a directory above it decides."""

    def __init__(self, patterns: Iterable[str], *, folded: bool = False) -> None:
        self.patterns = tuple(patterns)
        self.folded = folded
        self.globs = tuple(self._glob(pattern, folded) for pattern in self.patterns)
        self.has_exceptions = any(not glob.include for glob in self.globs)

    @cached_property
    def _any(self) -> re.Pattern[str]:
        """Matches whatever one of the globs is found in. Those that hold at any depth share one pass over the path."""
        sources = [glob.source for glob in self.globs]
        floating = "|".join(it.removeprefix(AT_ANY_DEPTH) for it in sources if it.startswith(AT_ANY_DEPTH))
        others = [it if it.startswith("^") else f".*?{it}" for it in sources if not it.startswith(AT_ANY_DEPTH)]
        return re.compile("|".join([*others, f"(?:.+/)?(?:{floating or '(?!)'})"]), re.DOTALL)

    def match(self, path: str, *, directory: bool = False) -> str | None:
        """The pattern that puts `path` in the set, if it is in."""
        subject = (fold(path) if self.folded else path) + ("/" if directory else "")
        if not self._any.match(subject):
            return None
        last = next(glob for glob in reversed(self.globs) if glob.needle in subject and glob.regex.search(subject))
        return last.text if last.include else None

    def may_match_among(self, names: Iterable[str]) -> bool:
        """False only if it matches none of these names. Far quicker than asking for each."""
        text = "/".join(names)
        text = text.lower() if self.folded and text.isascii() else text
        return not text.isascii() or any(glob.needle in text for glob in self.globs)

    @classmethod
    @lru_cache(maxsize=4096)
    def _glob(cls, text: str, folded: bool) -> Glob:
        body = check_pattern(text).removeprefix("!")
        regex = cls._regex(re.sub(r"^\.(/+|$)", "/", body), folded)
        # Python's `$` would also match before a newline that ends a file's name.
        regex = re.sub(r"\$(\)?)$", r"\\Z\1", regex)
        try:
            if "[" in text:  # compiling is slow, and only a class can make it fail
                re.compile(regex, re.DOTALL)
        except re.error as error:
            raise ValueError(f"`{text}` has a {error.msg}; correct it, or write a plain `[` as `[[]`") from None
        words = [] if "[" in text else _WORD.findall(fold(body) if folded else body)
        return Glob(text, not text.startswith("!"), regex, max(words, key=len, default=""))

    @staticmethod
    def _regex(body: str, folded: bool) -> str:
        # For git, `a/**/` is the directories in `a`; `translate` would take its files too.
        body = re.sub(r"(/\*\*)+/$", "/*/", body)
        regex = translate(fold(body) if folded else body)
        return regex.removesuffix(ITSELF) + ITSELF_OR_BENEATH if regex.endswith(ITSELF) else regex


class Scope(PathSet):
    """Write globs: anchored at the root, and a wildcard at the end does not reach into directories."""

    @staticmethod
    def _regex(body: str, folded: bool) -> str:
        regex = translate("/" + body.lstrip("/"))
        if _WILDCARD.search(body.rpartition("/")[2]) and regex.endswith(ITSELF_OR_BENEATH):
            return regex.removesuffix(ITSELF_OR_BENEATH) + ITSELF
        return regex

    def may_hold(self, directory: str) -> bool:
        """Whether some path beneath `directory` could be in the scope."""
        if self.match(directory, directory=True):
            return True
        return any(_leads_through(glob.text, directory.split("/")) for glob in self.globs if glob.include)


def names_singled_out(sets: Iterable[PathSet], *, by_wildcard: Iterable[PathSet] = ()) -> Callable[[str], bool]:
    """A test for the names that a pattern may tell apart. Two files in one directory with other names match alike.

    A last part of `*` or `**` takes every name, and so counts only in the sets of `by_wildcard`.
    """
    parts: dict[bool, list[str]] = {False: [], True: []}
    for patterns, alike in [*((it, ("*", "**")) for it in sets), *((it, ()) for it in by_wildcard)]:
        for text in patterns.patterns:
            if "[" in text:  # a class may match `/`, which leaves no last part to go by
                return lambda name: True
            last = (fold(text) if patterns.folded else text).removeprefix("!").rpartition("/")[2]
            if last not in ("", ".", *alike):
                parts[patterns.folded].append(translate(f"/{last}"))
    exact, folded = (re.compile("|".join(parts[key]) or "(?!)", re.DOTALL).match for key in (False, True))
    return lambda name: bool(not _FOLDS_TO_LOWER_CASE(name) or exact(name) or folded(name.lower()))


def _leads_through(pattern: str, parts: list[str]) -> bool:
    segments = [segment for segment in pattern.split("/") if segment not in ("", ".")]
    for segment, part in zip(segments, parts, strict=False):
        if segment == "**":
            return True
        plain = re.sub(r"\\(.)", lambda escaped: f"[{escaped[1]}]", segment.replace("[^", "[!"))
        if not fnmatchcase(part, plain):
            return False
    return len(segments) > len(parts)


def check_pattern(text: str) -> str:
    """Refuse a pattern that would silently match nothing of what its writer meant."""
    body = text.removeprefix("!")
    if not body.strip():
        raise ValueError("a pattern is empty; remove it")
    if ".." in body.split("/") or body.startswith("~/") or re.match(r"[A-Za-z]:[\\/]", body):
        raise ValueError(f"`{text}` leaves the root; write it relative to the repo, as in `src/`")
    if re.search(r"[^/]//+[^/]|/\.(/|$)", body):
        raise ValueError(f"`{text}` has an empty or `.` part, which no path has; remove that part")
    if re.search(r"\\[\w.]|\\$|\\\*\*", body.replace("\\\\", "")):
        raise ValueError(f"`{text}` has a backslash; separate folders with `/`")
    if re.search(r"(?<!\\)\{[^}]*,[^}]*\}", body):
        raise ValueError(f"`{text}` has braces, which patterns don't expand; write one pattern for each choice")
    if body != body.strip() and not body.endswith("\\ "):
        raise ValueError(f"`{text}` starts or ends with a space; remove it")
    return text
