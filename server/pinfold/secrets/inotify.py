"""A binding to inotify(7), used only on filesystems where it reports every change."""

import ctypes
import os
import select
import struct
import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

IN_MODIFY, IN_ATTRIB, IN_MOVED_FROM, IN_MOVED_TO, IN_CREATE, IN_DELETE = 0x2, 0x4, 0x40, 0x80, 0x100, 0x200
IN_Q_OVERFLOW, IN_DONT_FOLLOW, IN_ISDIR = 0x4000, 0x2000000, 0x40000000
_ENTRY_CHANGES = IN_MOVED_FROM | IN_MOVED_TO | IN_CREATE | IN_DELETE
_HEADER = struct.Struct("iIII")
# ext4, xfs, btrfs, tmpfs, overlay, zfs, f2fs, bcachefs. Shared and network filesystems miss changes made elsewhere.
_LOCAL_FILESYSTEMS = {0xEF53, 0x58465342, 0x9123683E, 0x01021994, 0x794C7630, 0x2FC12FC1, 0xF2F52010, 0xCA451A4E}


class Event(NamedTuple):
    watch: int
    name: str
    attrib_only: bool
    """The directory of this name is still the same one, but may have become readable."""
    is_directory: bool


class EventsLost(Exception):
    """IN_Q_OVERFLOW: the kernel's event queue overflowed."""


class Inotify:
    """Without inotify, or past its limits, `watch_directory` returns None and the caller must poll."""

    def __init__(self, *, enabled: bool = True) -> None:
        self._libc = ctypes.CDLL(None)
        self._local: dict[int, bool] = {}
        self.descriptor: int = -1
        self.reads = 0
        """Grows whenever `events` takes anything from the descriptor, also what it doesn't pass on."""
        self.fair_share = 4096
        """The watches that we may take. The owner's editor needs its own."""
        with suppress(OSError, ValueError), open("/proc/sys/fs/inotify/max_user_watches") as most:
            self.fair_share = int(most.read()) // 2
        if enabled and sys.platform == "linux":
            self.descriptor = self._libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
        self._ready = select.poll()  # quicker than the exception of an empty read
        if self.descriptor >= 0:
            self._ready.register(self.descriptor, select.POLLIN)

    def watch_directory(self, path: str, device: int) -> int | None:
        return (
            self._watch(path, _ENTRY_CHANGES | IN_ATTRIB)
            if self.descriptor >= 0 and self._is_local(path, device)
            else None
        )

    def watch_content(self, path: str) -> None:
        """Make the descriptor readable when this file is written."""
        if self.descriptor >= 0:
            self._watch(path, IN_MODIFY)

    def unwatch(self, watch: int) -> None:
        self._libc.inotify_rm_watch(self.descriptor, watch)

    def events(self) -> Iterator[Event]:
        """All that happened before this call."""
        while self.descriptor >= 0 and self._ready.poll(0):
            try:
                data = os.read(self.descriptor, 2**16)
            except BlockingIOError:
                return
            self.reads, offset = self.reads + 1, 0
            while offset < len(data):
                watch, mask, _, length = _HEADER.unpack_from(data, offset)
                offset += _HEADER.size + length
                if mask & IN_Q_OVERFLOW:
                    raise EventsLost
                if length and mask & (_ENTRY_CHANGES | IN_ISDIR):
                    name = os.fsdecode(data[offset - length : offset].rstrip(b"\0"))
                    yield Event(watch, name, not mask & _ENTRY_CHANGES, bool(mask & IN_ISDIR))

    def close(self) -> None:
        if self.descriptor >= 0:
            os.close(self.descriptor)
            self.descriptor = -1

    def _watch(self, path: str, mask: int) -> int | None:
        watch: int = self._libc.inotify_add_watch(self.descriptor, os.fsencode(path), mask | IN_DONT_FOLLOW)
        return watch if watch >= 0 else None

    def _is_local(self, path: str, device: int) -> bool:
        if device not in self._local:
            status = (ctypes.c_ulong * 32)()
            if self._libc.statfs(os.fsencode(path), status) != 0:
                return False
            self._local[device] = status[0] & 0xFFFFFFFF in _LOCAL_FILESYSTEMS
        return self._local[device]
