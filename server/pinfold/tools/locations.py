"""Where file tools reach beyond the repo: they write the sandbox's temp folder, and read what commands can read.

A resolved path is relative if it lies in the repo, and absolute if not. The temp folder is opened through no symlink.
Everything else is opened inside a cell, which shows only what a command sees.
"""

import errno
import os
import re
import stat
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager, suppress

from pinfold.guard.actions import Action, Outside, Read, Write
from pinfold.guard.call import Call
from pinfold.guard.changes import is_git_data
from pinfold.guard.decision import Code, Effect, Refusal
from pinfold.guard.paths import is_beneath, outside_root
from pinfold.guard.root import Root, names_a_directory
from pinfold.sandbox.cell import CellSpec
from pinfold.sandbox.places import follow
from pinfold.tools.shell.facts import MachineFacts
from pinfold.workspace import Workspace

_TMPDIR = re.compile(r"\$(?:TMPDIR|\{TMPDIR\})(?=/|\Z)")


def is_outside(path: str) -> bool:
    return path.startswith("/")


def resolve(workspace: Workspace, call: Call, name: str, *, writes: bool) -> str:
    homes = workspace.context.homes
    if variable := _TMPDIR.match(name):
        name = homes.temp + name[variable.end() :]
    try:
        if is_beneath(name, homes.temp):  # even if a symlink there leads back into the repo
            raise outside_root(name, workspace.root.path).refusal()
        return workspace.root.resolve(name)
    except Refusal as refusal:
        if refusal.code is not Code.OUTSIDE_ROOT:
            raise
        if name.startswith(("/", "~/")) and (path := _resolve_outside(workspace, call, name, writes)):
            return path
        hint = f"{refusal.hint}, or `$TMPDIR/` for throwaway files" if writes else refusal.hint
        raise Refusal(refusal.code, refusal.reason, rule=refusal.rule, hint=hint) from None


def _resolve_outside(workspace: Workspace, call: Call, name: str, writes: bool) -> str | None:
    homes, facts = workspace.context.homes, MachineFacts(workspace.context, call.paths, workspace.tier)
    path = "/" + os.path.normpath(homes.owner + name[1:] if name.startswith("~") else name).lstrip("/")
    if is_beneath(name, workspace.root.path):
        return None
    if facts.is_private(path) and not is_beneath(path, *homes.own):
        path = homes.temp + path.removeprefix("/tmp")
    real, symlinks = follow(path)
    # Commands can write these places, so a symlink there may be a trap.
    if any(is_beneath(link, workspace.root.path, *homes.own) for link in symlinks):
        return None
    if is_beneath(path, homes.temp):
        if writes and (path == homes.temp or name.endswith("/")):
            raise names_a_directory(name)
        return path
    is_readable = is_beneath(real, homes.downloads) or facts.is_readable_outside(real)
    return real if is_readable and not writes and not is_beneath(real, workspace.root.path) else None


def read_action(workspace: Workspace, given: str, path: str) -> Action:
    if is_outside(path):
        return Outside(path, writes=False, tool="read_file")
    root = workspace.root
    location = root.location(path)
    # In a linked worktree `.git` is only a pointer to a directory elsewhere.
    if is_git_data(path) and location != f"{root.path}/{path}":
        raise outside_root(given, root.path).refusal()
    return Read(path, os.path.isdir(location))


def write_action(path: str, given: str, tool: str) -> Action:
    return Outside(path, writes=True, tool=tool) if is_outside(path) else Write(path, given, tool)


def opened(workspace: Workspace, call: Call, path: str) -> AbstractContextManager[int]:
    """A descriptor of the regular file or the directory at a resolved path."""
    if not is_outside(path):
        return workspace.root.opened(path, or_directory=True)
    if is_beneath(path, workspace.context.homes.temp):
        return _opened_in_temp(workspace, path)
    return _opened_in_cell(workspace, call, path)


@contextmanager
def _opened_in_temp(workspace: Workspace, path: str) -> Iterator[int]:
    with _in_temp(workspace, path) as (root, inner), root.opened(inner, or_directory=True) as descriptor:
        yield descriptor


@contextmanager
def _opened_in_cell(workspace: Workspace, call: Call, path: str) -> Iterator[int]:
    _require_permission(path)
    with closing(workspace.sandbox().open_cell(CellSpec(call.paths, read_only=True, ceiling=Effect.OBSERVE))) as cell:
        descriptor = cell.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        try:
            if stat.S_IFMT(os.fstat(descriptor).st_mode) not in (stat.S_IFREG, stat.S_IFDIR):
                raise Refusal(Code.NOT_TEXT, f"`{path}` is a pipe, socket or device, not a file")
            yield descriptor
        finally:
            os.close(descriptor)


def _require_permission(path: str) -> None:
    """A server that is root can read past a file's mode, and its programs can't."""
    wanted = stat.S_IROTH
    while os.geteuid() == 0 and path != "/":
        status = os.stat(path)
        if not status.st_mode >> (6 if status.st_uid == 0 else 3 if status.st_gid == os.getegid() else 0) & wanted:
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), path)
        path, wanted = os.path.dirname(path), stat.S_IXOTH


def write_temp(workspace: Workspace, path: str, data: bytes, mode: int) -> None:
    """By a rename, so that a hard link which a command put there is replaced and not written through."""
    with _in_temp(workspace, path) as (root, inner):
        *parents, name = inner.split("/")
        for depth in range(1, len(parents)):
            with root.directory("/".join(parents[:depth])) as directory, suppress(FileExistsError):
                os.mkdir(parents[depth], dir_fd=directory)
        with root.directory("/".join(parents)) as directory:
            staged = f".pinfold-{os.urandom(6).hex()}"
            try:
                with open(os.open(staged, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=directory), "wb") as file:
                    file.write(data)
                    os.fchmod(file.fileno(), mode)
                os.rename(staged, name, src_dir_fd=directory, dst_dir_fd=directory)
            except OSError:
                with suppress(OSError):
                    os.unlink(staged, dir_fd=directory)
                raise


def remove_temp(workspace: Workspace, path: str) -> None:
    with _in_temp(workspace, path) as (root, inner), root.directory(os.path.dirname(inner)) as directory:
        os.unlink(os.path.basename(inner), dir_fd=directory)


@contextmanager
def _in_temp(workspace: Workspace, path: str) -> Iterator[tuple[Root, str]]:
    """From the temp folder's parent, which no command can write: a `Root` obeys a `.git` file at its top."""
    homes = workspace.context.homes
    homes.prepare()
    with closing(Root(os.path.dirname(homes.temp))) as root:
        yield root, path.removeprefix(f"{root.path}/")
