"""Taking back what a write log holds, for a command that is refused or whose server was killed.

Only the command's own work is taken back: a path that someone else has changed since stays as it is. What is replaced
is kept in the log first, since someone can have saved into a file while the command held it open. On the repo's own
filesystem all of this works on a full disk, and it can be run again after a crash.
"""

import errno
import os
import re
import stat
from collections.abc import Container, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from pinfold.git.repository import Git
from pinfold.git.view import view_of
from pinfold.guard import trash
from pinfold.guard.changes import Change, Entry, Kind, is_any_git_data
from pinfold.guard.git_locks import git_locks, release_abandoned
from pinfold.guard.replacing import await_writers, recovered_name
from pinfold.guard.root import Root, read_pointer
from pinfold.sandbox.landlock.duplicates import duplicate
from pinfold.sandbox.landlock.ledger import git_of, is_as_left
from pinfold.sandbox.landlock.permits import is_finished_object
from pinfold.sandbox.landlock.places import directory_if_any, state_of
from pinfold.sandbox.landlock.renaming import RENAME_EXCHANGE, RENAME_NOREPLACE, Name, rename, renameat2
from pinfold.store.blobs import digest_of
from pinfold.store.write_logs import (
    Phase,
    State,
    Step,
    WriteLog,
    is_any_git_object,
    is_directory,
    is_file,
    split_repo,
)

_ALWAYS_KEPT_BYTES = 2**20
_OUTLIVES_SERVER_NS = 250 * 10**6
_HISTORY = ("refs/", "logs/", "reftable/", "packed-refs")
_GITS_CACHES = re.compile(r"\.git/(info/refs|objects/info/(packs|commit-graph|commit-graphs(/.*)?))")


@dataclass
class Outcome:
    restored: list[Change] = field(default_factory=list)
    """What the rollback itself changed, scratch aside."""
    left: list[Change] = field(default_factory=list)
    """From before the command to now, for the paths that someone else has changed since."""
    failed: list[str] = field(default_factory=list)
    stuck: list[Change] = field(default_factory=list)
    """As `left`, for those that failed."""
    damaged: list[str] = field(default_factory=list)
    """Left as they are, since their saved copies can't be relied on."""
    linked: list[str] = field(default_factory=list)
    """The saved files that are now second names of files in the repo."""


class Rollback:
    def __init__(self, root: Root, git: Git, log: WriteLog, *, killed: bool) -> None:
        self._root, self._git, self._log = root, git, log
        self._staging = f".pinfold-{log.name}"
        self._dead_since_ns = log.last_alive_ns() + _OUTLIVES_SERVER_NS if killed else None
        self._outcome = Outcome()

    def run(self, keep: Container[str]) -> Outcome:
        self._put_back_unlogged()
        self._log.follow_renames(but=keep)
        others = [item for item in self._log.steps.items() if item[0] not in keep]
        steps = {
            path: step
            for path, step in sorted(others, key=lambda item: item[0].split("/"))
            if not (step.is_void or (is_finished_object(split_repo(path)[1]) and not step.scratch))
        }
        if self._dead_since_ns is not None:
            self._clear_earlier_try(steps)
        ours = self._sort_out(steps)
        self._make_room(ours)
        self._put_back(steps, ours)
        for path in dict.fromkeys(path for path in self._outcome.failed if path in steps):
            with suppress(OSError):
                self._leave(path, steps[path], self._outcome.stuck)
        return self._outcome

    def _put_back_unlogged(self) -> None:
        for place, path in trash.places_in(self._log.unlogged_tree):
            parent, _, name = path.rpartition("/")
            with directory_if_any(self._root, parent) as directory, self._root.directory("") as top:
                trash.move_back(place, *((top, recovered_name(name)) if directory is None else (directory, name)))

    def _clear_earlier_try(self, steps: dict[str, Step]) -> None:
        """The server can have been killed in the middle of a rollback."""
        with suppress(OSError):
            release_abandoned(self._root, [Change(path, Entry(Kind.FILE), None) for path in steps], self._staging)
        for parent in {path.rpartition("/")[0] for path in steps}:
            with suppress(OSError), self._root.directory(parent) as directory:
                _remove(directory, self._staging)

    def _sort_out(self, steps: dict[str, Step]) -> dict[str, State | None]:
        """What stands at each path that is to be put back."""
        repos = {split_repo(path)[0] for path, step in steps.items() if is_any_git_data(path) and not step.scratch}
        built_on = {path for prefix in repos for path in self._git_data_built_on(prefix, steps)}
        ours: dict[str, State | None] = {}
        for path, step in steps.items():
            with self._at(path) as (directory, name):
                now = state_of(self._root, directory, path)
                if os.path.lexists(self._replaced(step)) and not step.made(now):  # before a crash
                    self._report(path, step, State.of(os.lstat(self._replaced(step))))
                elif now == step.before or self._holds_the_same(path, step, now):
                    continue
                elif is_file(step.before) and not os.path.exists(self._log.saved(step)):
                    if not step.scratch:  # for which there may have been no room
                        self._outcome.damaged.append(path)
                elif path in built_on or not self._is_ours(path, now):
                    self._leave(path, step, self._outcome.left)
                else:
                    ours[path] = now
                    if is_directory(now) and now and now.mode & stat.S_IRWXU != stat.S_IRWXU:
                        os.chmod(name, stat.S_IMODE(now.mode) | stat.S_IRWXU, dir_fd=directory)
        return ours

    def _put_back(self, steps: dict[str, Step], ours: dict[str, State | None]) -> None:
        present = dict(ours)
        for path, now in reversed(ours.items()):
            before = steps[path].before
            if now and (before is None or is_directory(before) != is_directory(now)):
                present[path] = None if self._try(path, now, None) else now
        for path, now in ours.items():
            if before := steps[path].before:
                is_back = self._try(path, present[path], before)
            else:
                is_back = present[path] is None
            if is_back:
                self._report(path, steps[path], now)
        for path in reversed(ours):
            if is_directory(before := steps[path].before) and before:
                with suppress(OSError), self._root.directory(path) as directory:
                    os.fchmod(directory, stat.S_IMODE(before.mode))

    def _is_ours(self, path: str, now: State | None) -> bool:
        if not is_as_left(self._git, self._log, path, now):
            return False
        step = self._log.steps[path]
        if self._dead_since_ns is None or step.phase is Phase.SETTLED or step.scratch or not is_file(now):
            return True
        if now and step.phase is Phase.ACTING:
            # The program had no descriptor yet, so the call can at most have emptied the file, or moved another here.
            is_rewritten = step.left is not None and now.inode == step.left.inode and now.size != step.left.size
            return not now.size or not (is_rewritten or now.mtime_ns > self._log.last_alive_ns())
        if step.only_appends and now != step.left:
            return False  # nobody saw whose lines these are, and they have cost nothing that was there
        # It was open as the server died, and the command died with it.
        return os.lstat(self._root.location(path)).st_ctime_ns <= self._dead_since_ns

    def _holds_the_same(self, path: str, step: Step, now: State | None) -> bool:
        if not (now and step.before and is_file(now) and (now.mode, now.size) == (step.before.mode, step.before.size)):
            return False
        if step.scratch:
            return False
        return (step.digest or digest_of(self._log.saved(step))) == digest_of(self._root.location(path))

    def _git_data_built_on(self, prefix: str, steps: dict[str, Step]) -> set[str]:
        """Once someone has committed or switched on top of the command, its refs and its index are part of that."""
        top = f"{prefix}.git/"
        data = [it for it in steps if it.startswith(top) and not (is_any_git_object(it) or it.endswith(".lock"))]
        if not data or not (view := view_of(git_of(self._git, prefix), [], in_place=True)):
            return set()
        common, own = view.after.common, top + view.own
        others = {common / "HEAD", *common.glob("worktrees/*/HEAD")} - {common / f"{view.own}HEAD"}
        others -= {head for head in others if f"{top}{head.relative_to(common)}" in steps}
        checked_out = {top + read_pointer(head).removeprefix("ref: ") for head in others}
        built_on = {path for path in checked_out.intersection(data) if not steps[path].before}
        times = [left.mtime_ns for path in data if (left := steps[path].left) and is_file(left)]
        if any(self._was_moved(f"{own}{name}", min(times, default=None)) for name in ("HEAD", "logs/HEAD")):
            history = (*(top + name for name in _HISTORY), f"{own}logs/")
            built_on |= {it for it in data if it.startswith(history) or it in (f"{own}HEAD", f"{own}index")}
        return built_on

    def _was_moved(self, path: str, since_ns: int | None) -> bool:
        with self._at(path) as (directory, name):
            now, step = State.at(directory, name), self._log.steps.get(path)
            if step and not step.is_void:
                is_back = os.path.lexists(self._replaced(step)) or now == step.before
                return not (is_back or self._is_ours(path, now))
            return bool(now and since_ns and now.mtime_ns > since_ns)
        return False

    def _make_room(self, ours: dict[str, State | None]) -> None:
        """The file that filled the disk is not kept, nor is any that undo has no room for."""
        room = self._log.header.undo_bytes
        files = sorted((now.size, path) for path, now in ours.items() if now and is_file(now))
        total = sum(size for size, _ in files)
        for size, path in reversed(files):
            with suppress(OSError), self._root.directory(path.rpartition("/")[0]) as directory:
                disk = os.fstatvfs(directory)
                is_full = disk.f_bavail * disk.f_frsize < min(size, _ALWAYS_KEPT_BYTES)
                if size < 2**16 or not (is_full or (total > room and size > _ALWAYS_KEPT_BYTES)):
                    return
                os.unlink(path.rpartition("/")[2], dir_fd=directory)
                ours[path], total = None, total - size

    def _try(self, path: str, now: State | None, wanted: State | None) -> bool:
        with self._at(path) as (directory, name):
            try:
                if directory is None and wanted:
                    directory = self._remake(path.rpartition("/")[0])
                    try:
                        return self._swap(path, directory, name, now, wanted)
                    finally:
                        os.close(directory)
                return directory is None or self._swap(path, directory, name, now, wanted)
            except OSError as error:
                if error.errno in (errno.EEXIST, errno.ENOENT) and not is_directory(now):
                    self._leave(path, self._log.steps[path], self._outcome.left)
                elif error.errno not in (errno.ENOTEMPTY, errno.EEXIST, errno.ENOENT):  # it holds someone else's work
                    raise
        return False

    def _swap(self, path: str, directory: int, name: str, now: State | None, wanted: State | None) -> bool:
        """Raises FileExistsError if someone else gets there first. Their file is then in its place."""
        step, staging = self._log.steps[path], self._staging
        if is_directory(now) or is_directory(wanted):
            if wanted is None:
                os.rmdir(name, dir_fd=directory)
            elif now is None:
                with suppress(FileExistsError):
                    os.mkdir(name, 0o700, dir_fd=directory)
            return is_directory(wanted) == is_directory(State.at(directory, name))
        _remove(directory, staging)
        if is_file(now) and not (step.scratch or is_any_git_object(path)):
            _remove(None, self._replaced(step))
            duplicate(name, directory, self._replaced(step), None, link=True)
        locked = [Change(path, Entry(Kind.FILE), None)] if is_any_git_data(path) else []
        try:
            if wanted:
                self._stage(directory, step, wanted)
            with git_locks(self._root, locked, self._staging, insist=True):
                await_writers(directory, name)
                seen, now = now, State.at(directory, name)
                if now != seen and not (is_any_git_data(path) and now and is_as_left(self._git, self._log, path, now)):
                    raise FileExistsError(errno.EEXIST, name)
                if now is None:
                    _rename(directory, staging, name, RENAME_NOREPLACE)
                    return True
                how = (staging, name, RENAME_EXCHANGE) if wanted else (name, staging, RENAME_NOREPLACE)
                _rename(directory, *how)
                # An editor takes no lock, so look at what came out.
                await_writers(directory, staging)
                if State.at(directory, staging) not in (now, None):
                    _rename(directory, staging, name, how[2])
                    raise FileExistsError(errno.EEXIST, name)
        finally:
            _remove(directory, staging)
        return True

    def _stage(self, directory: int, step: Step, wanted: State) -> None:
        if is_file(wanted):
            if not duplicate(self._log.saved(step), None, self._staging, directory, link=True, sync=True):
                self._outcome.linked.append(self._log.saved(step))
            os.chmod(self._staging, stat.S_IMODE(wanted.mode), dir_fd=directory)
        elif stat.S_ISLNK(wanted.mode):
            os.symlink(wanted.target, self._staging, dir_fd=directory)
        else:
            os.mknod(self._staging, wanted.mode, dir_fd=directory)

    def _remake(self, path: str) -> int:
        """Someone has removed the directory, which was empty because of the command."""
        parent, _, name = path.rpartition("/")
        with directory_if_any(self._root, parent) as found:
            above = self._remake(parent) if found is None else os.dup(found)
        try:
            os.mkdir(name, dir_fd=above)
            return os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=above)
        finally:
            os.close(above)

    @contextmanager
    def _at(self, path: str) -> Iterator[tuple[int | None, str]]:
        """One path that can't be put back must not keep the others from it."""
        parent, _, name = path.rpartition("/")
        is_reached = False
        try:
            with directory_if_any(self._root, parent) as directory:
                is_reached = True
                yield directory, name
        except OSError:
            self._outcome.failed.append(path)
            if not is_reached:
                yield None, name

    def _replaced(self, step: Step) -> str:
        return self._log.beside(step, "replaced")

    def _report(self, path: str, step: Step, replaced: State | None) -> None:
        if _GITS_CACHES.fullmatch(split_repo(path)[1]):  # git makes them anew, and no command's are ever kept
            return
        if (replaced or step.before) and not (step.scratch or is_any_git_object(path)):
            with suppress(FileNotFoundError):
                was = replaced and replaced.entry(self._replaced(step), digested=True)
                before = step.before and step.before.entry(self._log.saved(step), digested=True)
                self._outcome.restored.append(Change(path, was, before))

    def _leave(self, path: str, step: Step, among: list[Change]) -> None:
        if step.scratch or is_any_git_data(path):
            return
        before, now = step.before and step.before.entry(self._log.saved(step), digested=True), self._root.entry(path)
        if before or (now and now.kind is not Kind.DIRECTORY):
            among.append(Change(path, before, now))
        if among is self._outcome.left and step.before and is_file(step.before):
            self._put_beside(path, step, step.before)

    def _put_beside(self, path: str, step: Step, before: State) -> None:
        """What someone made in the place of a file that the command moved or removed holds none of that file."""
        with suppress(OSError), self._root.directory(path.rpartition("/")[0]) as directory:
            now = State.at(directory, name := path.rpartition("/")[2])
            if (step.left is None or step.phase is Phase.ACTING) and now and now.inode != before.inode:
                duplicate(self._log.saved(step), None, recovered_name(name), directory, link=False)


def _rename(directory: int, old: str, new: str, flags: int) -> None:
    names = Name(directory, old), Name(directory, new)
    if not renameat2(*names, flags):
        rename(*names)


def _remove(directory: int | None, name: str) -> None:
    with suppress(FileNotFoundError):
        os.unlink(name, dir_fd=directory)
