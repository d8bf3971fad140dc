"""A program that holds the owner's logins never runs beside one that can write.

Else, in `python x.py | git fetch`, Python could put a hook or a setting in git's way after the changes were judged,
and git would run it with the logins. So the two take turns, and the pipe between them holds the output meanwhile.
A push takes its turn alone, since even a fetch beside it could move the refs that were judged.
"""

import fcntl
import os
import select
import stat
import sys
import termios
import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from typing import Literal

from pinfold.commands.facts import Facts
from pinfold.guard.decision import Code, Effect, Refusal
from pinfold.guard.invocation import Grant, Invocation
from pinfold.sandbox.cell import Cell, Process, Program
from pinfold.shell.analyze.analyzer import analyze
from pinfold.shell.analyze.check import CheckedCommand, rule_on
from pinfold.tools.shell.jobs import StopSwitch

Role = Literal["pushes", "logs_in", "writes", "reads"]
_RIVALS: dict[Role, tuple[Role, ...]] = {
    "pushes": ("pushes", "logs_in", "writes"),
    "logs_in": ("pushes", "writes"),
    "writes": ("pushes", "logs_in"),
    "reads": (),
}
_PIPE_BYTES, _SMALLEST_PIPE_BYTES = 2**20, 2**14
_PAUSE_S = 0.005
_STUCK_AFTER_S = 1.0
_WAIT_FOR_JOB_S = 10


def may_log_in(checked: CheckedCommand, cwd: str, facts: Facts) -> bool:
    if checked.script is None or checked.decision.effect < Effect.FETCH:
        return False
    parts = analyze(checked.script, cwd, facts.variables)
    rulings = (rule_on(part, facts) for part in parts if isinstance(part, Invocation))
    return any(ruling.pushes or _logs_in(ruling.grant) for ruling in rulings)


class CredentialLock:
    def __init__(self, cell: Cell, switch: StopSwitch, expects_logins: bool) -> None:
        self._cell, self._switch, self._expects_logins = cell, switch, expects_logins
        self._lock = threading.Lock()
        self._running: Counter[Role] = Counter()

    def acquire(self, program: Program, *, beside_job: bool = False, pushes: bool = False) -> tuple[Role, Program]:
        """Wait for the program's turn. Gives the role to release once it has ended, and the program to start."""
        role: Role = "pushes" if pushes else self._role_of(program)
        inputs = [_Input(fd) for fd in program.fds.values() if self._expects_logins and _input_kind(fd) == stat.S_IFIFO]
        # What feeds a program goes first. One that only reads holds up nobody, once its input has begun.
        while not all(it.has_ended() or it.is_filling() or (role == "reads" and it.queued()) for it in inputs):
            self._pause()
        started = time.monotonic()
        while not self._take(role):
            if beside_job and time.monotonic() - started > _WAIT_FOR_JOB_S:  # a server would never give way
                reason = f"`{program.argv[0]}` can't run beside what `&` started, and waited {_WAIT_FOR_JOB_S} s for it"
                hint = "put `wait` or `kill` before it, or run it as a command of its own"
                raise Refusal(Code.CONFLICT, reason, rule="no program writes while one has logins", hint=hint)
            if any(it.is_stuck() for it in inputs):
                reason = f"`{program.argv[0]}` and the program that feeds it can't run at once, and their pipe is full"
                hint = "write the output to a file in $TMPDIR first, and read it from there"
                raise Refusal(Code.TOO_LARGE, reason, rule="no program writes while one has logins", hint=hint)
            self._pause()
        return role, program._replace(read_only=True) if role == "reads" and self._expects_logins else program

    def release(self, role: Role) -> None:
        with self._lock:
            self._running[role] -= 1

    def check_redirect(self, descriptor: int, path: str) -> None:
        """An earlier program can have made a file a second name for one of git's."""
        status = os.fstat(descriptor)
        if self._expects_logins and stat.S_ISREG(status.st_mode) and status.st_nlink > 1:
            os.close(descriptor)
            reason = f"`{path}` is a hard link, which a command that uses logins may not write"
            raise Refusal(Code.PROTECTED_PATH, reason, hint="write to another file")

    def _role_of(self, program: Program) -> Role:
        if _logs_in(program.grant):
            return "logs_in"
        # A redirect is opened where the repo is writable, and through /proc its file can be opened again to write.
        inputs = map(_input_kind, program.fds.values() if self._expects_logins else ())
        return "writes" if program.effect > Effect.OBSERVE or {stat.S_IFREG, stat.S_IFDIR} & set(inputs) else "reads"

    def _take(self, role: Role) -> bool:
        with self._lock:
            if any(self._running[rival] for rival in _RIVALS[role]):
                return False
            if role in ("pushes", "logs_in") and not self._running[role] and not self._cell.end_leftovers():
                return False
            self._running[role] += 1
            return True

    def _pause(self) -> None:
        self._switch.check()
        time.sleep(_PAUSE_S)


class LockedProcess:
    """A process that holds the lock until its end has been waited for."""

    def __init__(self, process: Process, release: Callable[[], None]) -> None:
        self._process, self._held = process, [release]

    def wait(self) -> int:
        status = self._process.wait()
        with suppress(IndexError):  # several threads may wait, and only one releases
            self._held.pop()()
        return status

    def send_signal(self, number: int, *, to_group: bool = False) -> None:
        self._process.send_signal(number, to_group=to_group)


class _Input:
    """A pipe that is watched without being read: it may be the input of a loop around the program."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor, self._capacity = descriptor, _SMALLEST_PIPE_BYTES
        self._seen = (0, time.monotonic())
        if sys.platform == "linux":
            with suppress(OSError):
                fcntl.fcntl(descriptor, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
            self._capacity = fcntl.fcntl(descriptor, fcntl.F_GETPIPE_SZ)

    def queued(self) -> int:
        return int.from_bytes(fcntl.ioctl(self._descriptor, termios.FIONREAD, bytes(4)), sys.byteorder)

    def has_ended(self) -> bool:
        poll = select.poll()
        poll.register(self._descriptor, select.POLLIN)
        return any(events & select.POLLHUP for _, events in poll.poll(0))

    def is_filling(self) -> bool:
        return self.queued() >= self._capacity // 2  # odd-sized writes can fill a pipe with half its bytes

    def is_stuck(self) -> bool:
        if (queued := self.queued()) != self._seen[0]:
            self._seen = queued, time.monotonic()
        return self.is_filling() and not self.has_ended() and time.monotonic() - self._seen[1] > _STUCK_AFTER_S


def _logs_in(grant: Grant) -> bool:
    return any(name != "signing" for name in grant.logins)


def _input_kind(descriptor: int) -> int | None:
    is_input = fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY
    return stat.S_IFMT(os.fstat(descriptor).st_mode) if is_input else None
