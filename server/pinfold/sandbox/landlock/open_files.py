"""The files that a command has opened for writing, which go on changing with no call to the broker.

Once the kernel grants a read lease on one, nobody has it open for writing, and its state is *settled*: any later
difference is someone else's. Where there are no leases, as on NFS, a file stays open until the command ends.
"""

import fcntl
import os
import signal
import stat
import threading
import time
from contextlib import suppress

from pinfold.sandbox.in_place.tree import Tree
from pinfold.sandbox.landlock.visits import Visits
from pinfold.store.write_logs import Phase, State, WriteLog

_PAUSE_PER_FILE_S, _LONGEST_PAUSE_S = 0.001, 0.1
_CLOSING_S = 0.005


class OpenFiles:
    """Call under the ledger's lock, which the thread that settles them takes too."""

    def __init__(self, tree: Tree, lock: threading.Lock, pause_s: float) -> None:
        self._tree, self._pause_s = tree, pause_s
        self._has_some = threading.Condition(lock)
        self._is_idle = self._has_ended = False
        self._paths: dict[str, WriteLog] = {}
        self.visits = Visits()

    def start(self) -> None:
        threading.Thread(target=self._keep_settling, name="ledger", daemon=True).start()

    def add(self, path: str, log: WriteLog) -> None:
        self._paths[path] = log
        if self._is_idle:
            self._is_idle = False
            self._has_some.notify()

    def discard(self, path: str) -> None:
        self._paths.pop(path, None)

    def outstanding(self) -> list[str]:
        """Those with an open of the command's that has had no close. Any other writer is somebody else."""
        self.settle_all()
        left = ((path, log.steps[path].left) for path, log in self._paths.items())
        return [path for path, state in left if state and self.visits.is_outstanding(state.inode)]

    def settle_all(self) -> None:
        for path in list(self._paths):
            self._settle(path)

    def settle_latest(self) -> None:
        if self._paths:
            self._settle(next(reversed(self._paths)))

    def end(self) -> None:
        self._has_ended = True
        self.settle_all()
        self._has_some.notify()

    def close(self) -> None:
        self._paths.clear()
        self.visits.close()

    def _keep_settling(self) -> None:
        with self._has_some:
            while not self._has_ended:
                if not self._paths:
                    self._is_idle = True
                    self._has_some.wait()
                    if self._has_ended:
                        return
                self._has_some.wait(min(self._pause_s + _PAUSE_PER_FILE_S * len(self._paths), _LONGEST_PAUSE_S))
                self.settle_all()
                if log := next(iter(self._paths.values()), None):
                    with suppress(OSError):
                        log.mark_alive()

    def _settle(self, path: str, *, has_waited: bool = False) -> None:
        log = self._paths[path]
        step = log.steps[path]
        try:
            status = _status_if_closed(self._tree.absolute(path))
        except BlockingIOError:
            # While the command runs, a close of its own can be reported an instant before it takes effect.
            if step.left and self.visits.by_others(step.left.inode, still_open=self._has_ended):
                if self._has_ended and not has_waited:  # the server may just have closed a stopped command's redirect
                    time.sleep(_CLOSING_S)
                    self._settle(path, has_waited=True)
                else:
                    self._disown(path, step.left)
            return
        except OSError:
            status = None
        if step.left and self.visits.by_others(step.left.inode, still_open=False):
            self._disown(path, step.left)
            return
        del self._paths[path]
        if status and stat.S_ISREG(status.st_mode) and step.made(left := State.of(status)):
            self.visits.forget(left.inode)
            log.put(path, step.then(Phase.SETTLED, left))

    def _disown(self, path: str, left: State) -> None:
        """Someone else has written into the file too. No file has this size, so whatever is there counts as theirs."""
        log = self._paths.pop(path)
        log.put(path, log.steps[path].then(Phase.SETTLED, left._replace(size=-1)))


def _status_if_closed(path: str) -> os.stat_result:
    """Raises BlockingIOError while anyone has the file open for writing, or mapped."""
    descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    try:
        fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)  # a broken lease sends SIGIO, which would end us
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        return os.fstat(descriptor)
    finally:
        os.close(descriptor)
