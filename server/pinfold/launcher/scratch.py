"""For a background job: scratch directories that can be written, in a live tree that can't."""

import os
import socket
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, suppress

from . import linux, mounts, protocol, wire
from .protocol import IsScratch, MountKind
from .seccomp import SKIP_NOTIFY, Arguments, open_directory, read_paths

SYSCALLS = ("mkdir", "mkdirat")


class Scratch:
    def __init__(self, root: str, staged: str, on_stage: Callable[[], AbstractContextManager[None]]) -> None:
        self._root, self._on_stage = root, on_stage
        self._live, self._staged = os.open(root, os.O_PATH), os.open(staged, os.O_PATH)
        self._server: socket.socket | None = None

    def bind_all(self, paths: Iterable[str], kind: MountKind) -> None:
        for path in paths:
            with suppress(OSError):  # it has gone, or become a symlink
                self._bind(path, kind)

    def connect(self) -> wire.Fd:
        """The descriptor on which the server is asked whether a directory is scratch."""
        self._server, theirs = socket.socketpair()
        return wire.Fd(theirs.detach())

    def handle(self, caller: int, syscall: str, arguments: Arguments) -> bool:
        """Create and mount a scratch directory that a program asks for. Returns whether that did the syscall's work."""
        base, address, mode = (linux.AT_FDCWD, *arguments[:2]) if syscall == "mkdir" else arguments[:3]
        ((way, name),) = read_paths(caller, (base, address))
        parent, directory = open_directory(way)
        try:
            is_read_only = os.fstatvfs(parent).f_flag & os.ST_RDONLY and not os.access(name, os.W_OK, dir_fd=parent)
        finally:
            os.close(parent)
        path = f"{directory}/{name}".removeprefix(f"{self._root}/")
        if not is_read_only or path.startswith("/") or not self._is_scratch(path):
            return False
        made = False
        live_parent = mounts.open_beneath(self._live, os.path.dirname(path))
        with suppress(FileExistsError):
            made = not linux.syscall("mkdirat", live_parent, name, mode & 0o777 | 0o700, 0, 0, SKIP_NOTIFY)
        os.close(live_parent)
        with self._on_stage():
            self._bind(path, MountKind.WRITE)
        return made

    def _is_scratch(self, path: str) -> bool:
        with suppress(EOFError):
            if self._server:
                wire.send(self._server, IsScratch(path))
                return wire.receive(self._server, protocol.SCRATCH_VERDICT).allowed
        return False

    def _bind(self, path: str, kind: MountKind) -> None:
        source = mounts.open_beneath(self._live, path)
        try:
            place = mounts.open_beneath(self._staged, path)
            mounts.attach(mounts.clone(source, kind), place)
        finally:
            os.close(source)
