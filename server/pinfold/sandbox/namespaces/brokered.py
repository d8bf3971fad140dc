"""A cell on the live repo, for a background job and for the commands that run beside one.

An overlay would hide a command's edits from the job, and give each of them a database of its own. So here the repo is
mounted read-only, and the `landlock` tier's broker makes the writes. As there, a call may always continue in the
kernel, which refuses it if it leads into the repo.

The exception is a descriptor from the broker, which /proc opens anew for whoever holds it. So the broker opens files
through a mount that is this cell's alone, and that is made read-only before the cell's changes are judged.
"""

import errno
import os
import re
import socket
import stat
import struct
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property, partial

from pinfold.guard.changes import Change
from pinfold.guard.decision import Effect
from pinfold.launcher import landlock, linux, mounts
from pinfold.launcher.protocol import NewListener, Opened, OpenLiveTree
from pinfold.sandbox.cell import CellSpec, FileInfo, Process, Program
from pinfold.sandbox.cell_process import Worker
from pinfold.sandbox.context import SandboxContext
from pinfold.sandbox.in_place.files import directory_of, status_in
from pinfold.sandbox.landlock import broker, restarts
from pinfold.sandbox.landlock.background import JobLedger, JobPermits, noting_listeners
from pinfold.sandbox.landlock.broker import AT_FDCWD, Handler, NotOurs, Request, real_path, signed
from pinfold.sandbox.landlock.calls import filter_for
from pinfold.sandbox.landlock.clearing import Clearing
from pinfold.sandbox.landlock.entries import Entries
from pinfold.sandbox.landlock.ledger import Ledger
from pinfold.sandbox.landlock.metadata import Metadata
from pinfold.sandbox.landlock.permits import Permits
from pinfold.sandbox.landlock.places import Place
from pinfold.sandbox.landlock.writes import Writes
from pinfold.sandbox.namespaces.cell import NamespacesCell, Owner
from pinfold.sandbox.namespaces.pool import Built

_IN_ROOT = struct.pack("3Q", os.O_PATH | os.O_CLOEXEC, 0, 0x10)
_THROUGH_PROC = re.compile(r"/proc/\d+/(?:cwd|fd/\d+)(?=/|\Z)")
_LONGEST_ADDRESS = 110


class BrokeredCell(NamespacesCell):
    in_place = True
    ledger: Ledger

    def __init__(self, built: Built, spec: CellSpec, context: SandboxContext, owner: Owner) -> None:
        super().__init__(built, spec, context, owner)
        spec.oversight.is_live, limits = True, spec.paths.policy.limits
        self.ledger = JobLedger(context, limits) if spec.background else Ledger(context, limits, self._stop_for_ledger)
        self.ledger.is_beside_job = spec.beside_job
        self._tree: int | None = None

    def spawn(self, program: Program) -> Process:
        if program.effect is Effect.OBSERVE:
            return super().spawn(program)
        view, handlers = self._view(program), self._handlers
        worker = self.process.fork(self._rules(view, program))
        listener = _listener_of(worker, filter_for(tuple(handlers), reads=False))
        by_number = {number: handlers[name] for name in handlers if (number := linux.syscall_number(name)) is not None}
        restarts.serve(listener, by_number, lambda: None)
        Clearing(self._writes, view.write, lambda: self.process.stopped).ahead_of(program)
        worker.spawn(view.wrapped(program), view.environment(program.env))
        return worker

    def open(self, path: str, flags: int) -> int:
        try:
            return super().open(path, flags)
        except OSError as error:
            if error.errno not in (errno.EROFS, errno.EACCES) or not (inside := self._in_repo(path)):
                raise
            if not flags & os.O_ACCMODE or self.spec.read_only:
                raise
        with self.ledger.turn(), directory_of(self.ledger.tree.absolute(inside)) as (directory, name):
            return self._writes.open(Place(directory, name, status_in(directory, name), inside), flags, None)

    def stat(self, path: str, *, follow: bool = True) -> FileInfo | None:
        found = super().stat(path, follow=follow)
        if found and found.mode & stat.S_IWUSR and self.ledger.tree.relative(found.real_path) is not None:
            return found._replace(access=found.access | os.W_OK)
        return found

    def changes(self) -> list[Change]:
        return self.ledger.changes()

    def stop(self) -> None:
        super().stop()
        self.ledger.end()

    def close(self) -> None:
        super().close()
        self.ledger.close()
        if self._tree is not None:
            os.close(self._tree)
            self._tree = None

    @property
    def exceeded(self) -> str | None:
        return "undo_bytes" if self.ledger.is_full else super().exceeded

    def _stop_for_ledger(self, conflict: str | None) -> None:
        self.interrupted = self.interrupted or conflict
        threading.Thread(target=self.stop, daemon=True).start()  # it waits for the call that is being refused

    @cached_property
    def _writes(self) -> Writes:
        given = self._context, self.spec, self.ledger
        permits = JobPermits(*given) if self.spec.background else Permits(*given, is_git=False)
        return Writes(permits, self.ledger, through=self._on_own_mount)

    @contextmanager
    def _on_own_mount(self, place: Place) -> Iterator[int]:
        if self._tree is None:
            self._tree = self.process.ask(OpenLiveTree(), Opened).descriptor
            self.ledger.freeze = self._freeze_if_able
        directory = mounts.open_beneath(self._tree, os.path.dirname(place.path))
        try:
            if not os.path.samestat(os.fstat(directory), os.fstat(place.directory)):
                raise broker.fail(errno.ENOENT)  # someone has just moved it
            yield directory
        finally:
            os.close(directory)

    def _freeze_if_able(self) -> bool:
        try:
            return self._freeze()
        except (OSError, EOFError):
            return False

    @cached_property
    def _handlers(self) -> dict[str, Handler]:
        ledger, writes = self.ledger, self._writes
        return {
            **Entries(ledger, writes, (), (), landlock.TRUNCATE_SINCE, self._spell).handlers(),
            **Metadata(ledger, writes, (), self._spell).handlers(),
            "access": lambda call: self._access(call, AT_FDCWD, *call.args[:2]),
            **dict.fromkeys(("faccessat", "faccessat2"), lambda call: self._access(call, *call.args[:3])),
            "bind": self._bind,
            **({"listen": noting_listeners(self.spec)} if self.spec.background else {}),
        }

    def _in_repo(self, path: str) -> str | None:
        if found := super().stat(path):
            return self.ledger.tree.relative(found.real_path)
        above, name = os.path.split(path)
        found = super().stat(above)
        return self.ledger.tree.relative(os.path.join(found.real_path, name)) if found else None

    def _spell(self, call: Request, start: int, given: str, follow: bool) -> str:
        """Resolved in the program's own root, so that no answer depends on a file that it can't see."""
        try:
            path = call.spell(start, given)
            if found := _THROUGH_PROC.match(path):
                base = os.readlink(found[0])
                if not base.startswith("/") or base.endswith(" (deleted)"):
                    raise NotOurs
                if not os.path.samestat(os.stat(found[0]), os.lstat(f"/proc/{call.pid}/root{base}")):
                    raise NotOurs  # another cell's file of the same name
                path = base + path[found.end() :]
            find = partial(self._find, call, call.hold(os.open(f"/proc/{call.pid}/root", os.O_PATH)))
            above, _, name = path.rstrip("/").rpartition("/")
            slash = "/" * path.endswith("/")
            with suppress(FileNotFoundError):
                if follow or name in (".", ".."):
                    return find(path) + slash
            return f"{find(above or '/')}/{name}{slash}"
        except OSError:
            raise NotOurs from None

    def _find(self, call: Request, root: int, path: str) -> str:
        while True:
            with suppress(BlockingIOError):  # a rename anywhere makes the kernel unsure of a `..`
                descriptor = call.hold(linux.syscall("openat2", root, path, _IN_ROOT, len(_IN_ROOT)))
                break
        real = real_path(descriptor)
        if self.ledger.tree.relative(real) is None or not os.fstatvfs(descriptor).f_flag & os.ST_RDONLY:
            raise NotOurs
        return real

    def _access(self, call: Request, start: int, address: int, mode: int) -> int:
        """Programs ask before they write, and the mount would say no."""
        if not os.access(self._spell(call, start, call.text(address), True), signed(mode)):
            raise NotOurs
        return 0

    def _bind(self, call: Request) -> int:
        """A Unix socket in scratch."""
        try:
            address = call.read(call.args[1], min(call.args[2], _LONGEST_ADDRESS))
        except OSError:
            raise NotOurs from None
        given = os.fsdecode(address[2:].partition(b"\0")[0])
        if address[:2] != struct.pack("H", socket.AF_UNIX) or not given:
            raise NotOurs
        with self.ledger.turn(), directory_of(self._spell(call, AT_FDCWD, given, False)) as (directory, name):
            permits, path = self._writes.permits, self.ledger.tree.relative(f"{real_path(directory)}/{name}") or ""
            if not (permits.scratch_top(path, False) and permits.may_put(Place(directory, name, None, path))):
                raise NotOurs
            process = call.hold(linux.syscall("pidfd_open", int(call.status("Tgid"))))
            with socket.socket(fileno=linux.syscall("pidfd_getfd", process, signed(call.args[0]), 0)) as theirs:
                if theirs.family != socket.AF_UNIX:
                    raise NotOurs
                theirs.bind(f"/proc/self/fd/{directory}/{name}")
        return 0


def can_broker(built: Built) -> bool:
    """A process can have one seccomp listener, and WSL and some containers have taken it."""
    blueprint = built.blueprint
    try:
        os.close(_listener_of(built.process.fork(blueprint.rules(blueprint.needs.view)), filter_for((), reads=False)))
    except OSError:
        return False
    return True


def _listener_of(worker: Worker, seccomp_filter: bytes) -> int:
    try:
        return worker.ask(NewListener(seccomp_filter), Opened).descriptor
    except EOFError:
        raise OSError(errno.ECANCELED, "the command was stopped") from None
