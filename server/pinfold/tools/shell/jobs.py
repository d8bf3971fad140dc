"""Commands that are running, and the finished ones whose output can still be read."""

import os
import tempfile
import threading
from collections import deque
from collections.abc import Callable
from enum import Enum, auto
from pathlib import Path
from typing import IO, NamedTuple, Protocol
from weakref import WeakSet

from pinfold.guard.decision import Code, Refusal
from pinfold.guard.policy.layers import Policy
from pinfold.guard.result import Result
from pinfold.sandbox.cell import Cell
from pinfold.tools.shell.terminal import Terminal

_IN_MEMORY = 64 * 1024
_FINISHED_KEPT = 50
_SHUTDOWN_WAIT_S = 30


class StopReason(Enum):
    REQUESTED = auto()  # by stop_job
    CANCELLED = auto()
    SHUTDOWN = auto()
    FAILED = auto()  # a refusal, a limit or an error


class Stop(NamedTuple):
    """Why a command was ended early, and what its caller is told."""

    refusal: Refusal
    reason: StopReason = StopReason.FAILED


def cancelled() -> Stop:
    return Stop(Refusal(Code.TIMED_OUT, "the call was cancelled"), StopReason.CANCELLED)


class StopSwitch:
    """Ends one command from any thread. The first cause stays, and every part of the command polls it."""

    def __init__(self) -> None:
        self.stop: Stop | None = None
        self._cell: Cell | None = None
        self._lock = threading.Lock()

    def attach(self, cell: Cell) -> None:
        with self._lock:
            self._cell = cell

    def trip(self, why: Stop) -> None:
        with self._lock:
            self.stop, cell = self.stop or why, self._cell
        if cell:
            cell.stop()

    def check(self) -> None:
        if self.stop:
            raise self.stop.refusal


class Output:
    """A command's output: in memory while it is small, on disk after that."""

    def __init__(self, directory: Callable[[], Path]) -> None:
        self.size = 0
        self._directory = directory
        self._held = bytearray()
        self._file: IO[bytes] | None = None
        self._lock = threading.Lock()

    def append(self, chunk: bytes) -> None:
        with self._lock:
            if self._file is None and self.size + len(chunk) > _IN_MEMORY:
                self._file = tempfile.TemporaryFile(dir=self._directory())  # noqa: SIM115
                self._file.write(self._held)
                self._held = bytearray()
            if self._file:
                self._file.write(chunk)
                self._file.flush()
            else:
                self._held += chunk
            self.size += len(chunk)

    def read(self, start: int, end: int) -> bytes:
        with self._lock:
            if self._file:
                return os.pread(self._file.fileno(), max(end - start, 0), start)
            return bytes(self._held[start:end])

    def boundary(self, offset: int) -> int:
        """`offset`, moved back to the start of the UTF-8 character that it falls in."""
        start = max(offset - 3, 0)
        around = self.read(start, offset + 1)
        if len(around) <= offset - start:
            return min(offset, self.size)
        starts = [start + index for index, byte in enumerate(around) if byte & 0xC0 != 0x80]
        return starts[-1] if starts else offset

    def end_of_lines(self, start: int, end: int, count: int | None) -> int:
        """Where the first `count` lines between two offsets end."""
        return end if count is None else end - len(b"".join(self.read(start, end).split(b"\n", count)[count:]))

    def start_of_lines(self, start: int, end: int, count: int | None) -> int:
        """Where the last `count` lines between two offsets start."""
        if count is None:
            return start
        before, *lines = self.read(start, end).removesuffix(b"\n").rsplit(b"\n", count)
        return start + len(before) + 1 if len(lines) == count else start

    def close(self) -> None:
        with self._lock:
            if self._file:
                self._file.close()
            self._file, self._held = None, bytearray()


class Job(Protocol):
    id: int
    output: Output
    done: threading.Event
    read_up_to: int
    background: bool
    terminal: Terminal | None
    ending: Result
    """What became of the command, once it is done."""
    stop_reason: StopReason | None
    """Why it ended early, if it did."""

    def stop(self, why: Stop) -> None: ...

    def with_traffic(self, result: Result) -> Result:
        """Add the hosts that it has used so far."""


class LongText:
    """The rest of a result that is more than a page. It is read like a finished command's output."""

    def __init__(self, output: Output) -> None:
        self.id, self.output, self.read_up_to, self.background, self.ending = 0, output, 0, False, Result("")
        self.stop_reason: StopReason | None = None
        self.terminal: Terminal | None = None
        self.done = threading.Event()
        self.done.set()

    def stop(self, why: Stop) -> None:
        """Nothing runs."""

    def with_traffic(self, result: Result) -> Result:
        return result


class SlowCall:
    """A call that outlasted `--reply-within`. It has no output, and ends with the result that it would have had."""

    def __init__(self, cancelled: threading.Event) -> None:
        self.id, self.output, self.read_up_to, self.background, self.ending = 0, Output(Path), 0, False, Result("")
        self.stop_reason: StopReason | None = None
        self.terminal: Terminal | None = None
        self.done = threading.Event()
        self._cancelled = cancelled
        self._stop: Stop | None = None

    def stop(self, why: Stop) -> None:
        self._stop = self._stop or why
        self._cancelled.set()

    def end(self, result: Result) -> None:
        if self._stop and result.cause and result.cause.code is Code.TIMED_OUT:
            self.stop_reason = self._stop.reason
        self.ending = result
        self.done.set()

    def with_traffic(self, result: Result) -> Result:
        return result


class Jobs:
    def __init__(self) -> None:
        self._jobs: dict[int, Job] = {}
        self.news: deque[Callable[[], list[str]]] = deque(maxlen=_FINISHED_KEPT)
        """For each background job, what gives the notes that the agent has not had yet."""
        self.on_start: Callable[[Job, Policy], None] = lambda job, policy: None
        self._reported: WeakSet[Job] = WeakSet()
        self._count = 0
        self._closed = False
        self._lock = threading.Lock()

    def add(self, job: Job, policy: Policy | None) -> None:
        """`policy` is None for a slow call, which runs already, and whose commands are jobs of their own."""
        with self._lock:
            running = [it.id for it in self._jobs.values() if not (it.done.is_set() or isinstance(it, SlowCall))]
            if self._closed:
                raise Refusal(Code.IO_ERROR, "the server is shutting down")
            if policy and len(running) >= policy.limits.jobs and not job.done.is_set():
                hint = f"wait with read_job, or end one with stop_job; running: {', '.join(map(str, running))}"
                raise Refusal(Code.TOO_LARGE, f"{len(running)} commands are running", rule="limits.jobs", hint=hint)
            job.id = self._count = self._count + 1
            self._jobs[job.id] = job
            for old in self._finished()[:-_FINISHED_KEPT]:
                self._forget(old)
        if policy and not job.done.is_set():
            self.on_start(job, policy)

    def get(self, number: int) -> Job:
        if job := self._jobs.get(number):
            return job
        hint = f"this server keeps its running jobs and the last {_FINISHED_KEPT} that were reported as jobs"
        raise Refusal(Code.NOT_FOUND, f"there is no job `{number}`", hint=hint)

    def has_background_job(self) -> bool:
        return any(job.background and not job.done.is_set() for job in list(self._jobs.values()))

    def note_reported(self, job: Job) -> None:
        with self._lock:
            self._reported.add(job)

    def newly_cut_short(self) -> list[Job]:
        """The background jobs that Pinfold has stopped unasked. Each is given once, unless its end was reported."""
        with self._lock:
            failed = [job for job in self._finished() if job.background and job.stop_reason is StopReason.FAILED]
            new = [job for job in failed if job not in self._reported]
            self._reported.update(new)
        return new

    def release(self, job: Job) -> None:
        """For a command whose whole result has been returned."""
        with self._lock:
            self._forget(job)

    def has_room_for_output(self, most: int) -> bool:
        """Make room by forgetting the oldest finished jobs."""
        with self._lock:
            while sum(job.output.size for job in self._jobs.values()) > most:
                if not (finished := self._finished()):
                    return False
                self._forget(finished[0])
            return True

    def close(self) -> None:
        with self._lock:
            self._closed = True
            jobs = list(self._jobs.values())
        for job in jobs:
            job.stop(Stop(Refusal(Code.IO_ERROR, "the server shut down while the command ran"), StopReason.SHUTDOWN))
        for job in jobs:
            job.done.wait(_SHUTDOWN_WAIT_S)

    def _finished(self) -> list[Job]:
        return [job for job in self._jobs.values() if job.done.is_set()]

    def _forget(self, job: Job) -> None:
        self._jobs.pop(job.id, None)
        job.output.close()
