"""Keeping the lasting home and the package caches within their limits.

Half a cache can break its tool, so a whole entry goes at a time, the largest first. Every command holds a shared lock,
and entries are only moved out under the exclusive one: nothing is taken from a running command of any server.
"""

import fcntl
import os
import stat
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from pinfold.guard.policy.schema import Limits
from pinfold.launcher.removal import remove_tree
from pinfold.logs import logger
from pinfold.sandbox.environment.homes import Homes

_REST_PER_MEASURING = 100
_LEAST_REST_S = 1.0
_HOLDS_MANY_TOOLS = (".cache", ".config", ".local", ".local/share", ".local/state", "Library", "Library/Caches")


class Trimmer:
    def __init__(self, homes: Homes) -> None:
        self._homes = homes
        self._mutex = threading.Lock()
        self._excess: list[str] = []
        self._measure_after = 0.0

    @contextmanager
    def in_use(self, limits: Limits) -> Iterator[None]:
        """Around a command, until all its processes are dead."""
        self._evict()
        with self._lock(fcntl.LOCK_SH):
            yield
        if time.monotonic() > self._measure_after:
            self._measure_after = float("inf")
            threading.Thread(target=self._trim, args=(limits,), name="trim", daemon=True).start()

    def _trim(self, limits: Limits) -> None:
        started = time.monotonic()
        try:
            homes = self._homes
            self._excess = [*_excess(homes.lasting, limits.home_bytes), *_excess(homes.downloads, limits.cache_bytes)]
            self._evict()
        finally:
            now = time.monotonic()
            self._measure_after = now + max((now - started) * _REST_PER_MEASURING, _LEAST_REST_S)

    def _evict(self) -> None:
        """If a command runs, the next one to start tries again."""
        with self._mutex, suppress(OSError):
            if not self._excess:
                return
            with self._lock(fcntl.LOCK_EX | fcntl.LOCK_NB):
                excess, self._excess = self._excess, []
                trash = self._homes.trash()
                for number, path in enumerate(excess):
                    with suppress(OSError):
                        _move(path, f"{trash}/{number}")
                        logger().info("removed %r, to stay within limits.home_bytes and limits.cache_bytes", path)
                os.utime(self._homes.settings)  # every server then puts its symlinks back in the home
            threading.Thread(target=remove_tree, args=(trash,), name="trash", daemon=True).start()

    @contextmanager
    def _lock(self, kind: int) -> Iterator[None]:
        directories = self._homes.directories
        if not os.access(directories.worktree, os.F_OK):
            directories.create()
        descriptor = os.open(f"{directories.worktree}/homes.lock", os.O_RDWR | os.O_CREAT, 0o600)
        try:
            fcntl.flock(descriptor, kind)
            yield
        finally:
            os.close(descriptor)


def _move(path: str, target: str) -> None:
    # Since it was measured, a command can have put a symlink on the way, to have the owner's files removed.
    if os.path.realpath(parent := os.path.dirname(path)) != parent:
        return
    for directory in (parent, path):
        if stat.S_ISDIR(os.lstat(directory).st_mode):
            os.chmod(directory, 0o700)
    os.rename(path, target)


def _excess(top: str, limit: int) -> list[str]:
    sizes = {path: _disk_use(path) for path in _entries(top, "")}
    total, excess = sum(sizes.values()), []
    for path in sorted(sizes, key=lambda path: -sizes[path]):
        if total > limit:
            total -= sizes[path]
            excess.append(path)
    return excess


def _entries(top: str, inner: str) -> Iterator[str]:
    with suppress(OSError), os.scandir(f"{top}/{inner}") as entries:
        for entry in entries:
            if inner + entry.name in _HOLDS_MANY_TOOLS and entry.is_dir(follow_symlinks=False):
                yield from _entries(top, f"{inner}{entry.name}/")
            else:
                yield f"{top}/{inner}{entry.name}"


def _disk_use(top: str) -> int:
    total, waiting = 0, [top]
    while waiting:
        with suppress(OSError):
            status = os.lstat(path := waiting.pop())
            total += status.st_blocks * 512
            if stat.S_ISDIR(status.st_mode):
                waiting += (f"{path}/{name}" for name in os.listdir(path))
    return total
