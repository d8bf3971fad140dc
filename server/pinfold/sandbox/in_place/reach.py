"""Which paths of the live repo a cell may change."""

import re
from enum import Enum, auto
from functools import lru_cache

from pinfold.guard.decision import Effect
from pinfold.guard.globs import fold
from pinfold.guard.paths import ScratchTops
from pinfold.sandbox.cell import CellSpec

_GIT_DIRECTORY = re.compile(r"(?:^|/)\.git(?:/|\Z)")
_NOT_GIT_DATA = re.compile(r"\.git/(?:hooks|pinfold-[0-9a-f]+)(?:/|\Z)")


class Standing(Enum):
    TRACKED = auto()  # may change, so it is saved first
    SCRATCH = auto()  # may change, and is neither saved nor looked into
    PASSAGE = auto()  # a directory that stays, though something in it may change
    FIXED = auto()


INSTALLED = re.compile(r"(?:^|/)(?:node_modules|\.?venv)(?:/|\Z)(?!\.cache|\.vite|\.tmp|.*__pycache__)")
"""Scratch that a program below E2 may not change."""
CHANGEABLE = (Standing.TRACKED, Standing.SCRATCH)


class Reach:
    def __init__(self, spec: CellSpec, *, confined: bool = True) -> None:
        self.paths, self.confined, self._background = spec.paths, confined, spec.background
        self.edits = spec.ceiling >= Effect.EDIT and not spec.background
        self.writes_git = self.edits and spec.writes_git
        self.brings_changes = self.writes_git and spec.brings_changes
        self.masked: frozenset[str] = frozenset()
        """The secrets as they are on disk: no pattern tells of a hard link to one, or of a link's target."""
        policy = self._policy = spec.paths.policy
        sets = [policy.sealed, policy.hidden, policy.scratch]
        sets += [each for layer in policy.layers for each in (layer.write, layer.protect, layer.secrets) if each]
        rules = tuple((each.folded, each.patterns) for each in sets)
        self._known = _remembered(rules, confined, self.edits, self.writes_git, self.brings_changes)
        self._scratch = ScratchTops(spec.paths)

    def standing(self, path: str, directory: bool) -> Standing:
        if path in self.masked:
            return Standing.FIXED
        if self._is_deep_in_scratch(path, directory):
            return Standing.SCRATCH
        key = path + "/" if directory else path
        if (found := self._known.get(key)) is None:
            found = self._standing(path, directory)
            # What is scratch depends on HEAD, so only the other answers are worth remembering.
            if not self._policy.scratch.match(path, directory=directory):
                self._known[key] = found
        return found

    def may_create(self, path: str, directory: bool) -> bool:
        """Programs make temporary files beside their work, so most new names are allowed, and judged if they last."""
        if self.standing(path, directory) in CHANGEABLE:
            return True
        guarded = self.paths.secret_rule(path, directory=directory) or self.paths.protect_rule(
            path, directory=directory
        )
        return not (guarded or self._background or path in self.masked)

    def sealed_places(self) -> list[str]:
        """The sealed paths that are spelt out: a walk does not find those that lie inside scratch."""
        patterns = self._policy.sealed.patterns + self._policy.hidden.patterns
        return [re.sub(r"\\(.)", r"\1", pattern[1:]) for pattern in patterns if pattern.startswith("/")]

    def _is_deep_in_scratch(self, path: str, directory: bool) -> bool:
        if not self._scratch.above(path):
            return False
        holds = (self._policy.hidden, self._policy.sealed, *self._policy.owner_secrets)
        return not any(it.match(path, directory=directory) for it in holds)

    def _standing(self, path: str, directory: bool) -> Standing:
        if self._policy.hidden.match(path, directory=directory):
            return Standing.FIXED
        if self.confined and self._policy.sealed.match(path, directory=directory):
            return Standing.FIXED
        secret = self.confined and self.paths.secret_rule(path, directory=directory)
        if not secret and self.paths.is_scratch(path, directory=directory):
            has_holes = directory and self._policy.scratch.has_exceptions
            return Standing.TRACKED if has_holes and self.edits else Standing.SCRATCH
        if not self.confined:
            return Standing.TRACKED
        if _GIT_DIRECTORY.search(fold(path)):
            return self._git_standing(path, directory)
        return self._file_standing(path, directory, bool(secret)) if self.edits else Standing.FIXED

    def _git_standing(self, path: str, directory: bool) -> Standing:
        if path == ".git":
            return Standing.PASSAGE if self.writes_git and directory else Standing.FIXED
        own = self.writes_git and path.startswith(".git/") and not _NOT_GIT_DATA.match(fold(path))
        return Standing.TRACKED if own else Standing.FIXED

    def _file_standing(self, path: str, directory: bool, secret: bool) -> Standing:
        # A switch or a merge must run to its end before the owner can be asked about what it brought.
        if (self.brings_changes and not secret) or self.paths.decide_write(path, directory=directory).allowed:
            return Standing.TRACKED
        scopes = [layer.write for layer in self._policy.layers if layer.write]
        return Standing.PASSAGE if directory and all(scope.may_hold(path) for scope in scopes) else Standing.FIXED


@lru_cache(maxsize=4)
def _remembered(*_settings: object) -> dict[str, Standing]:
    """Matching costs ten times what a `stat` does, so answers are kept from command to command."""
    return {}
