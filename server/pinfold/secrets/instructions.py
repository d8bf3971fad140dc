"""No change makes a client load a secret or an outside file.

A client reads its instruction files outside the sandbox, follows their symlinks and imports, and sends it all to its
model. So the check follows them too, before and after a change, and refuses what is newly reached. What the owner's own
files already load stays theirs.
"""

import os
import posixpath
import stat
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from pinfold.filesystem import read_small
from pinfold.git.checks.inspection import view_in
from pinfold.git.checks.members import MemberRecords, members_in
from pinfold.git.checks.pushes import unjudged_commits
from pinfold.git.commits import tree_of
from pinfold.guard.actions import Egress
from pinfold.guard.call import Call
from pinfold.guard.changes import (
    SUBMODULE_MODE,
    SYMLINK_MODE,
    Change,
    Commit,
    Entry,
    Kind,
    Origin,
    Version,
    is_git_data,
)
from pinfold.guard.commit import NeedsApproval
from pinfold.guard.decision import Code, Refusal
from pinfold.guard.invocation import Trait
from pinfold.guard.judge import Judgement
from pinfold.guard.paths import PathRules, is_beneath
from pinfold.guard.root import find_top_level
from pinfold.secrets.credentials import Credentials
from pinfold.secrets.files import SecretFiles
from pinfold.secrets.import_syntax import imports_in, is_instruction_file
from pinfold.store.blobs import read_source

_LARGEST = 2**26
_MOST_SYMLINKS = 40
_RULE = "no change makes a client load a secret or an outside file"

Node = str | Callable[[], bytes] | None
"""A symlink's target, what reads a file, or None for anything else."""
Tree = Callable[[str], Node]
"""One state of the repo, by path from the root."""


class Load(NamedTuple):
    start: str
    target: str
    code: Code
    through: frozenset[str]
    """The files and symlinks on the way."""


def refuse_loading(files: SecretFiles, call: Call, judgement: Judgement) -> None:
    origin = judgement.change_set.origin
    if origin is Origin.ROLLBACK or (origin.goes_back and call.caller.is_owner):
        return
    commits = [commit for commit in judgement.commits if not commit.stash]
    if commits or judgement.staged or any(_may_import(it.after) for it in judgement.kept if not is_git_data(it.path)):
        _refuse_new_loads(files, call, judgement, commits)


def loaded_secrets(files: SecretFiles, call: Call) -> list[tuple[str, str]]:
    """Each instruction file that leads to a secret, with that secret."""
    root = call.worktree.root.path
    starts = files.instruction_files(call.paths) | _above(root)
    loads = _Walk.of(call, lambda path: _of_file(f"{root}/{path}")).loads(starts).values()
    return [(load.start, load.target) for load in loads if load.code is Code.SECRET_PATH]


def refuse_pushing_loads(files: SecretFiles, call: Call, judgement: Judgement, egress: Egress) -> None:
    if commits := unjudged_commits(judgement, egress):
        _refuse_new_loads(files, call, judgement, commits)


def imported_paths(files: SecretFiles, call: Call) -> frozenset[str]:
    """Every path that the walk looks at. A change to any other can't alter what today's instruction files load."""
    root, seen = call.worktree.root.path, set()

    def tree(path: str) -> Node:
        seen.add(path)
        return _of_file(f"{root}/{path}")

    _Walk.of(call, tree).loads(files.instruction_files(call.paths) | _above(root))
    return frozenset(seen)


def adds_a_load(root: str, files: SecretFiles, credentials: Credentials, paths: PathRules, change: Change) -> bool:
    """For one file, with all others as they are on disk."""
    starts = {*files.instruction_files(paths), *_above(root)}
    if is_instruction_file(*posixpath.split(change.path)):
        starts.add(change.path)

    def loads(entry: Entry | None) -> set[tuple[str, str]]:
        tree = cache(lambda path: _of_entry(entry) if path == change.path else _of_file(f"{root}/{path}"))
        return set(_Walk(root, paths, credentials.is_secret_file, tree).loads(starts))

    return bool(loads(change.after) - loads(change.before))


def _may_import(entry: Entry | None) -> bool:
    if entry and isinstance(entry.source, bytes):
        return b"@" in entry.source
    return entry is not None and entry.kind in (Kind.FILE, Kind.SYMLINK)


def _refuse_new_loads(files: SecretFiles, call: Call, judgement: Judgement, commits: list[Commit]) -> None:
    root, view = call.worktree.root.path, view_in(judgement)
    changes = {change.path: change for change in judgement.kept if not is_git_data(change.path)}
    recorded = [judgement.staged, *(commit.entries for commit in commits)]
    changed = {*changes, *(entry.path for entries in recorded for entry in entries)}
    new = {path for path in changed if is_instruction_file(*path.rpartition("/")[::2])}
    if Trait.INSTALLS in judgement.change_set.traits:  # packages ship their authors' own
        new = {path for path in new if not call.paths.is_scratch(path)}
    if not (starts := new | files.instruction_files(call.paths) | _above(root)):
        return

    def on_disk(side: Callable[[str], Entry | None]) -> Tree:
        return cache(lambda path: _of_entry(side(path)) if path in changes else _of_file(f"{root}/{path}"))

    before, after = on_disk(lambda path: changes[path].before), on_disk(lambda path: changes[path].after)
    states = [([before], after)]
    for records in [MemberRecords(view, judgement.staged, commits)] if view else members_in(judgement):
        states += _recorded_states(records, root, before, after)
    loads = cache(lambda tree: _Walk.of(call, tree).loads(starts))
    for earlier, tree in states:
        for key in sorted(loads(tree).keys()):
            if not any(key in loads(each) for each in earlier):
                _refuse(call, judgement, loads(tree)[key], changed)


def _recorded_states(records: MemberRecords, root: str, before: Tree, after: Tree) -> Iterator[tuple[list[Tree], Tree]]:
    """What a checkout would make, each with the states that it is compared to."""
    view, commits = records.view, [commit for commit in records.commits if not commit.stash]
    prefix = f"{view.git.root}/".removeprefix(f"{root}/")

    @cache
    def read(blob: str) -> bytes:
        return view.run("cat-file", "blob", blob, ok=(0, 128))  # a partial clone may lack it

    def over(versions: Mapping[str, Version | None], beneath: Tree) -> Tree:
        return lambda path: _of_version(read, versions[path]) if path in versions else beneath(path)

    for entries in filter(None, (records.staged, *(commit.entries for commit in commits))):
        old, new = {it.path: it.before for it in entries}, {it.path: it.after for it in entries}
        yield [before, over(old, before)], over(new, after)
    # The files may differ from HEAD's, so the last commits are also followed in their own trees.
    parents = {parent for commit in commits for parent in commit.parents}
    whole = cache(lambda commit: {prefix + path: version for path, version in tree_of(view, commit).items()})

    def tree(commit: str) -> Tree:
        return lambda path: _of_version(read, whole(commit).get(path))

    earlier = [before, *map(tree, parents - {commit.id for commit in commits})]
    yield from ((earlier, tree(commit.id)) for commit in commits if commit.id not in parents)


def _refuse(call: Call, judgement: Judgement, load: Load, changed: set[str]) -> None:
    what = "the secret" if load.code is Code.SECRET_PATH else "the outside file"
    reason = f"a client that reads `{load.start}` would load {what} `{load.target}`, and send it to its model"
    hint = "to mention a path without importing it, leave out the `@` or put it in backticks; link to no such file"
    refusal, causes = Refusal(load.code, reason, rule=_RULE, hint=hint), load.through & changed
    if load.code is Code.OUTSIDE_ROOT and causes and causes <= set(judgement.arrived):
        # A teammate's commit may well import a file from each person's home.
        if causes <= judgement.accepted:
            return
        refusal = NeedsApproval(refusal.decision(), sorted(causes), call.paths)
        refusal.reason += f"; {reason}"
    raise refusal


class _Walk:
    def __init__(self, root: str, paths: PathRules, is_secret: Callable[[str, PathRules], bool], tree: Tree) -> None:
        self._root, self._paths, self._is_secret, self._tree = root, paths, is_secret, tree

    @classmethod
    def of(cls, call: Call, tree: Tree) -> "_Walk":
        return cls(call.worktree.root.path, call.paths, call.checks.secrets.is_secret_file, tree)

    def loads(self, starts: Iterable[str]) -> dict[tuple[str, str], Load]:
        """By the instruction file's name, which stands for its client, and by what it must not load."""
        found = (load for start in sorted(starts) for load in self._from(start))
        return {(posixpath.basename(load.start), load.target): load for load in found}

    def _from(self, start: str) -> Iterator[Load]:
        first = posixpath.normpath(f"{self._root}/{start}")
        waiting, seen = [(first, frozenset[str]())], {first}
        while waiting:
            location, through = waiting.pop()
            real, names = self._resolve(location)
            through |= set(names)
            inside = is_beneath(real, self._root)
            node = self._node(real) if inside or (location == first and not names) else None
            if secret := self._secret_among(names, location == first):
                yield Load(start, secret, Code.SECRET_PATH, through)
            elif not inside and not node and (names or self._is_there(real)):
                yield Load(start, real, Code.OUTSIDE_ROOT, through)
            elif callable(node):
                for path in imports_in(node()):
                    if path.startswith("~/"):
                        yield Load(start, path, Code.OUTSIDE_ROOT, through)
                        continue
                    # Clients differ on whether a symlink's imports start from its place or from its target's.
                    bases = {posixpath.dirname(location), posixpath.dirname(real)}
                    places = {posixpath.normpath(posixpath.join(base, path)) for base in bases} - seen
                    waiting += ((place, through) for place in places)
                    seen |= places

    def _resolve(self, location: str) -> tuple[str, list[str]]:
        """The real path, and the names in the repo that lead there: each symlink, and last the file itself."""
        real, parts, hops = "", location.split("/")[::-1], 0
        names: list[str] = []
        while parts:
            if (part := parts.pop()) in ("", ".", ".."):
                real = real.rpartition("/")[0] if part == ".." else real
                continue
            real = f"{real}/{part}"
            if real in ("/proc", "/dev"):  # their symlinks mean something else in the client
                return "/".join([real, *parts[::-1]]), names
            if isinstance(target := self._node(real), str):
                if (hops := hops + 1) > _MOST_SYMLINKS:
                    return self._root, []
                names += self._name(real)
                parts += target.split("/")[::-1]
                real = "" if target.startswith("/") else real.rpartition("/")[0]
        return real, names + self._name(real)

    def _name(self, location: str) -> list[str]:
        return [location[len(self._root) + 1 :]] if location.startswith(f"{self._root}/") else []

    def _node(self, location: str) -> Node:
        return self._tree(name[0]) if (name := self._name(location)) else _of_file(location)

    def _secret_among(self, names: list[str], is_start: bool) -> str | None:
        paths = self._paths
        if is_start and len(names) == 1 and self._tree(names[0]) is None:
            return None
        # Git's config can hold a token in a remote's address.
        found = (it for it in names if paths.secret_rule(it) or is_git_data(it) or self._is_secret(it, paths))
        return next(found, None)

    @staticmethod
    def _is_there(location: str) -> bool:
        """`@/components/Button` is an alias of a bundler, and no file."""
        return is_beneath(location, "/proc", "/dev") or os.path.isfile(location)


def _above(root: str) -> set[str]:
    """Instruction files between the root and the repo's top level, which may import files in the root."""
    top = find_top_level(root) or Path(root)
    parents = (parent for parent in Path(root).parents if parent.is_relative_to(top))
    return {
        os.path.relpath(it, root) for parent in parents for it in parent.iterdir() if is_instruction_file("", it.name)
    }


def _of_file(location: str) -> Node:
    try:
        mode = os.lstat(location).st_mode
        if stat.S_ISLNK(mode):
            return os.readlink(location)
    except (OSError, ValueError):
        return None
    return partial(read_small, location, _LARGEST) if stat.S_ISREG(mode) else None


def _of_entry(entry: Entry | None) -> Node:
    if entry and entry.kind is Kind.FILE:
        return partial(_content, entry.source or b"")
    return entry.target if entry and entry.kind is Kind.SYMLINK else None


def _content(source: str | bytes) -> bytes:
    try:
        return source if isinstance(source, bytes) else read_source(source, _LARGEST)
    except OSError:
        return b""


def _of_version(read: Callable[[str], bytes], version: Version | None) -> Node:
    if version is None or version.mode == SUBMODULE_MODE:
        return None
    return os.fsdecode(read(version.blob)) if version.mode == SYMLINK_MODE else partial(read, version.blob)
