"""Credentials in text: masked in what the agent sees, and never added to the repo or sent out."""

import os
import time
from collections.abc import Callable, Sequence
from functools import cache

from pinfold import data
from pinfold.git.repository import Git
from pinfold.guard.changes import Change, is_any_git_data
from pinfold.guard.decision import Code, Decision, Effect, allow, deny
from pinfold.guard.paths import PathRules, ScratchTops
from pinfold.secrets.files import SecretFiles
from pinfold.secrets.masking import CONTEXT, Finder, masked, merged
from pinfold.secrets.patterns import Patterns, Search
from pinfold.secrets.scanning import decide_additions, has_findings, scan_entry
from pinfold.secrets.values import SHORTEST, Secrets, SecretValues

_FRESH_S = 0.005
_NAMES_AT_ONCE = 200
"""A pattern runs only on a text that has its anchor, so one likely name must not cost a search of all."""


@cache
def known_patterns() -> Patterns:
    return Patterns(data.policy_data("credentials"))


class Credentials:
    def __init__(self, git: Git, files: SecretFiles) -> None:
        self._root, self._files = git.root, files
        self._values = SecretValues(git.root, git, known_patterns())
        self._call_began = 0.0
        self._seen: tuple[float, PathRules | None, Secrets] = (0.0, None, Secrets(set(), {}))

    def begin_call(self) -> None:
        """Nothing learnt of the secret files before now is used again."""
        self._call_began = time.monotonic()

    def is_secret_file(self, path: str, paths: PathRules) -> bool:
        try:
            status = os.lstat(f"{self._root}/{path}")
        except OSError:
            return False
        return (status.st_dev, status.st_ino) in self._secrets(paths).inodes

    def search(self, paths: PathRules, *, patterns: bool = True, head: str = "HEAD") -> Search:
        """Finds known forms, and the values of secret files that the commit `head` does not hold."""
        values = self._secrets(paths).values
        return lambda text: [*(known_patterns().find(text) if patterns else ()), *self._values.find(text, values, head)]

    def finder(self, paths: PathRules, path: str | None = None) -> Finder:
        """What to hide in a text. In an exempt file, only the values of secret files."""
        search = self.search(paths, patterns=not (path and paths.policy.allow_credentials.match(path)))
        return lambda text: merged((finding.start, finding.end) for finding in search(text))

    def mask(self, text: str, paths: PathRules) -> str:
        return text if len(text) < SHORTEST else masked(text, self.finder(paths)(text))

    def mask_window(self, read: Callable[[int, int], bytes], start: int, end: int, paths: PathRules) -> str:
        """Bytes `start` to `end` of a long output as masked text. `read(start, end)` gives any range of it."""
        ranges = ((max(0, start - CONTEXT), start), (start, end), (end, end + CONTEXT))
        before, window, after = (read(*span).decode(errors="replace") for span in ranges)
        text = before + window + after
        return window and masked(text, self.finder(paths)(text), len(before), len(before) + len(window))

    def decide_text(self, text: str, paths: PathRules) -> Decision:
        """Whether `text` may leave the machine."""
        found = self.search(paths)(text)
        return sent_out(found[0].what) if found else allow(Effect.OBSERVE)

    def decide_changes(self, changes: Sequence[Change], paths: PathRules) -> Decision:
        """Whether a change set adds no credential, and puts no mask in the place of one."""
        files, search = scanned(changes, paths), self.search(paths)
        after = {change.path: scan_entry(change.after, search) for change in files}
        if not (named := decide_names(changes, search)).allowed or not has_findings(after):
            return named
        before = {change.path: scan_entry(change.before, search) for change in files}
        return decide_additions(before, after, paths.policy.allow_credentials)

    def _secrets(self, paths: PathRules) -> Secrets:
        """A short call asks several times, and one look serves it."""
        (seen_at, seen_under, secrets), now = self._seen, time.monotonic()
        if seen_under is not paths or seen_at <= max(self._call_began, now - _FRESH_S):
            secrets = self._values.current(self._files.every(paths))
            self._seen = (now, paths, secrets)
        return secrets


def decide_names(changes: Sequence[Change], search: Search) -> Decision:
    """The names of files, branches and tags are text too."""
    for start in range(0, len(changes), _NAMES_AT_ONCE):
        if found := search("\n".join([it.path for it in changes[start : start + _NAMES_AT_ONCE] if not it.before])):
            reason = f"this would add a credential ({found[0].what}) in the name of a file or a ref"
            rule, hint = "no credential enters the repo", "choose another name"
            return deny(Effect.OBSERVE, Code.SECRET_CONTENT, reason, rule, hint)
    return allow(Effect.OBSERVE)


def scanned(changes: Sequence[Change], paths: PathRules) -> list[Change]:
    scratch = ScratchTops(paths)
    return [it for it in changes if not (it.only_directories or scratch.of(it.path) or is_any_git_data(it.path))]


def sent_out(what: str, place: str = "") -> Decision:
    hint = "leave it out; the owner can grant a program its credential, with `env` in a command rule"
    reason = f"this would send out a credential ({what}){place}"
    return deny(Effect.OBSERVE, Code.SECRET_CONTENT, reason, "no credential is sent out", hint)
