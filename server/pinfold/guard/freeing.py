"""Freeing a replaced file after the reply. On a disk that discards free blocks at once, it takes as long as a sync."""

import os
import threading
import time
from contextlib import suppress
from queue import SimpleQueue

_ANSWER_FIRST_S = 0.005
_AMPLE_BYTES = 2**28
_held: SimpleQueue[int] = SimpleQueue()
_one_at_a_time = threading.Lock()
_closer = threading.Thread(target=lambda: _close_held(), name="freeing", daemon=True)


def unlink(directory: int, name: str, size: int) -> None:
    """The name goes now. A descriptor that can neither read nor write keeps the blocks a moment longer."""
    if hasattr(os, "O_PATH") and _has_room(directory, size) and _one_at_a_time.acquire(blocking=False):
        try:
            if not _closer.ident:
                _closer.start()
            _held.put(os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=directory))
        except (OSError, RuntimeError):  # no descriptor or thread to spare
            _one_at_a_time.release()
    os.unlink(name, dir_fd=directory)


def _has_room(directory: int, size: int) -> bool:
    """On a disk that is nearly full, the next file or a rollback needs those blocks at once."""
    try:
        disk = os.fstatvfs(directory)
    except OSError:
        return False
    return disk.f_bavail * disk.f_frsize > size + _AMPLE_BYTES


def _close_held() -> None:
    while True:
        descriptor = _held.get()
        time.sleep(_ANSWER_FIRST_S)
        with suppress(OSError):
            os.close(descriptor)
        _one_at_a_time.release()
