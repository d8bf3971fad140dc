"""Locks that hold between threads and between servers, and that a killed holder gives up."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


class MustWait(BaseException):
    """For a caller that may not wait. Nothing has been done yet, so it is no failure, and must not become a refusal."""


@contextmanager
def locked(path: str | Path, *, wait: bool = True) -> Iterator[None]:
    while True:
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
        try:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise MustWait from None
            # If the file was deleted during the wait, its lock keeps nobody out.
            if is_at(path, os.fstat(descriptor)):
                yield
                return
        finally:
            os.close(descriptor)


def is_at(path: str | Path, opened: os.stat_result) -> bool:
    """Whether a file that is held open still has this name."""
    try:
        found = os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        return False
    return found.st_ino == opened.st_ino and found.st_dev == opened.st_dev
