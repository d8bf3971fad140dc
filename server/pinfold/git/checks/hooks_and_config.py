"""Keeps a command from planting what git would run or obey: config keys, hooks, included files and bare repos."""

import os
import posixpath
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from pinfold.git.repository import Git
from pinfold.git.shadow import Setting, parse_settings
from pinfold.guard.changes import Change, Kind
from pinfold.guard.decision import Code
from pinfold.guard.faults import Fault
from pinfold.guard.globs import fold

_NAME = r"\w[\w./-]*"
# An allowlist: many other keys name a program for git to run.
_HARMLESS = re.compile(
    r"branch\..+\.(merge|rebase|description|vscode-merge-base|gh-merge-base)|remote\..+\.gh-resolved"
    r"|user\.(name|email)|pull\.(rebase|ff)|push\.autosetupremote|init\.defaultbranch|(advice|color)\..+"
    r"|lfs\.(repositoryformatversion|.+\.access|.+\.locksverify)"
)
_NAMES_A_REMOTE = re.compile(r"branch\..+\.(remote|pushremote)")
_PLAIN_URL = re.compile(r"(https://|ssh://(\w[\w.-]*@)?|\w[\w.-]*@)\w[\w.-]*[:/][\w~./:-]+")

_PARTS = ("head", "objects", "refs", "commondir", "config", "config.worktree", "hooks")
_PART_OF_A_REPO = re.compile(rf"(?:^|(?<=/))(?:(?:{'|'.join(map(re.escape, _PARTS))})\Z|hooks/)")
HOOKS = (
    *("applypatch-msg", "pre-applypatch", "post-applypatch", "pre-commit", "pre-merge-commit", "prepare-commit-msg"),
    *("commit-msg", "post-commit", "pre-rebase", "post-checkout", "post-merge", "pre-push", "pre-receive", "update"),
    *("proc-receive", "post-receive", "post-update", "reference-transaction", "push-to-checkout", "pre-auto-gc"),
    *("post-rewrite", "sendemail-validate", "fsmonitor-watchman", "post-index-change"),
)


def read_settings(git: Git, text: bytes) -> list[Setting]:
    """One file's settings as git itself parses them, with no include followed."""
    listing = git.run(
        "config", "--file", "-", "--no-includes", "--list", "-z", stdin=text, env={"GIT_DIR": "/dev/null"}
    )
    return parse_settings(listing)


def harmful_keys(before: list[Setting], after: list[Setting], *, may_add_remotes: bool) -> list[str]:
    """The keys that changed and should not have."""
    old_remotes, remotes = _remotes(before), _remotes(after)
    added = remotes - old_remotes if may_add_remotes else set()

    def matters(key: str, value: str) -> bool:
        if _NAMES_A_REMOTE.fullmatch(key):
            # Git would take any other value for a URL.
            return value != "." and value not in remotes
        return not _HARMLESS.fullmatch(key) and not any(_defines(remote, key, value) for remote in added)

    old, new = ([setting for setting in settings if matters(*setting)] for settings in (before, after))
    # Deleting a branch removes its `remote` key, whatever the value was.
    old = [setting for setting in old if setting in new or not _NAMES_A_REMOTE.fullmatch(setting[0])]
    if old == new:
        return []
    # The last value wins, so a new order is a change too.
    differing = set(old) ^ set(new) or {pair[0] for pair in zip(new, old, strict=False) if pair[0] != pair[1]}
    return sorted({key for key, _ in differing or {*old[len(new) :], *new[len(old) :]}})


def _remotes(settings: list[Setting]) -> set[str]:
    return {found[1] for key, _ in settings if (found := re.fullmatch(r"remote\.(.+)\.url", key))}


def _defines(remote: str, key: str, value: str) -> bool:
    """Whether `git remote add` writes this, for a URL that starts no remote helper or local program."""
    if not re.fullmatch(_NAME, remote):
        return False
    if key == f"remote.{remote}.url":
        return bool(_PLAIN_URL.fullmatch(value))
    tracking = rf"\+refs/heads/(\*|{_NAME}):refs/remotes/{re.escape(remote)}/\1"
    return key == f"remote.{remote}.tagopt" or (key == f"remote.{remote}.fetch" and bool(re.fullmatch(tracking, value)))


def hook_and_include_faults(git: Git, changes: list[Change], former: list[Path]) -> dict[str, Fault]:
    """`former` holds what git obeyed before a command that may have pointed it elsewhere."""
    if not (git.directories and changes and (named := [*_obeyed(git, git.directories[1]), *former])):
        return {}
    obeyed = {fold(os.path.relpath(path, git.root)) for path in _written_and_resolved(named)}
    on_the_way = {str(directory) for path in obeyed for directory in Path(path).parents}
    rule, hint = "no command plants a hook or a config key", "tell the owner what change you need there"
    return {
        change.path: Fault(change.path, Code.PROTECTED_PATH, "is a hook or config file of git's", rule, hint, True)
        for change in changes
        if (name := fold(change.path)) in obeyed
        or (name in on_the_way and any(entry and entry.kind is Kind.SYMLINK for entry in (change.before, change.after)))
    }


def named_by(git: Git, file: Path, setting: Setting) -> list[Path]:
    """The files that one setting of a config file makes git run or read."""
    key, value = setting
    if key == "core.hookspath":
        return [git.top / os.path.expanduser(value) / hook for hook in HOOKS]
    if re.fullmatch(r"include\.path|includeif\..+\.path", key):
        return [file.parent / os.path.expanduser(value)]
    return []


def _obeyed(git: Git, common: Path) -> Iterator[Path]:
    hooks = f"{common}/hooks"
    if os.path.islink(hooks):
        yield from (Path(hooks, hook) for hook in HOOKS)
    elif os.access(f"{hooks}/", os.R_OK):
        yield from map(Path, filter(os.DirEntry.is_symlink, list(os.scandir(hooks))))
    yield from (
        file for file in git.config_files if os.access(file, os.F_OK, follow_symlinks=False) and os.path.islink(file)
    )
    if git.names_files():
        for file, setting in git.settings_by_file():
            yield from named_by(git, file, setting)


def _written_and_resolved(paths: list[Path]) -> Iterator[str]:
    """Each path as it is written, and with its symlinks resolved."""
    directories = {directory: os.path.realpath(directory) for directory in {path.parent for path in paths}}
    for path in paths:
        yield os.path.normpath(path)
        yield os.path.realpath(path) if path.is_symlink() else os.path.join(directories[path.parent], path.name)


def bare_repo_faults(changes: Iterable[Change], exists: Callable[[str], bool]) -> dict[str, Fault]:
    """Git obeys the config and hooks of any directory that holds `HEAD`, `objects` and `refs`, whatever its name."""
    suspects = [it for it in changes if (name := fold(it.path)).endswith(_PARTS) or "hooks/" in name]
    folded = {fold(change.path): change for change in suspects}

    def holds(directory: str, *names: str) -> bool:
        inside = [posixpath.join(directory, name) for name in names]
        return all(bool(found.after) if (found := folded.get(fold(path))) else exists(path) for path in inside)

    faults = {}
    for name, change in folded.items():
        for part in _PART_OF_A_REPO.finditer(name) if change.after else ():
            directory = "/".join(change.path.split("/")[: name.count("/", 0, part.start())])
            if holds(directory, "HEAD", "objects", "refs") or holds(directory, "HEAD", "commondir"):
                saying = "is part of a bare repository, whose config and hooks git would obey"
                rule, hint = "no command plants a git repository", "make throwaway repositories under $TMPDIR"
                faults[change.path] = Fault(change.path, Code.PROTECTED_PATH, saying, rule, hint, excusable=True)
    return faults
