"""File contents, kept under their SHA-256: each in a file of its own, or many small ones in a pack."""

import hashlib
import io
import os
from collections.abc import Container, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from pinfold.store.packs import PARTIAL, find_packed, write_pack

_CHUNK, _COPIED_AT_ONCE = 2**16, 2**18
_READ = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
LARGEST_PACKED = 2**18


class BlobPath(str):
    """Where a saved content lies unless it is in a pack. This module's functions read it either way."""

    __slots__ = ()


def open_source(source: str | bytes) -> BinaryIO:
    """Open an entry's source, never through a link and never waiting on a pipe."""
    opened = _open(source)
    return io.BytesIO(opened) if isinstance(opened, bytes) else open(opened, "rb")


def read_source(source: str | bytes, most: int) -> bytes:
    """Its first bytes. For a small file this takes a third of the time that a file object does."""
    if isinstance(opened := _open(source), bytes):
        return opened[:most]
    try:
        chunks = []
        while most > 0 and (chunk := os.read(opened, min(most, _CHUNK))):
            chunks.append(chunk)
            most -= len(chunk)
        return b"".join(chunks)
    finally:
        os.close(opened)


def digest_of(source: str | bytes) -> str:
    if isinstance(opened := _open(source), bytes):
        return hashlib.sha256(opened).hexdigest()
    try:
        return digest_of_open(opened)
    finally:
        os.close(opened)


def digest_of_open(descriptor: int) -> str:
    digest = hashlib.sha256()
    while chunk := os.read(descriptor, _CHUNK):
        digest.update(chunk)
    return digest.hexdigest()


def copy_source(source: str | bytes, target: int) -> str:
    """Write it to a descriptor, and return the digest of the bytes that were written."""
    if isinstance(opened := _open(source), bytes):
        _write_all(target, opened)
        return hashlib.sha256(opened).hexdigest()
    try:
        digest = hashlib.sha256()
        while chunk := os.read(opened, _COPIED_AT_ONCE):
            digest.update(chunk)
            _write_all(target, chunk)
        return digest.hexdigest()
    finally:
        os.close(opened)


def _write_all(descriptor: int, data: bytes) -> None:
    while data:
        data = data[os.write(descriptor, data) :]


def _open(source: str | bytes) -> int | bytes:
    if isinstance(source, bytes):
        return source
    try:
        return os.open(source, _READ)
    except FileNotFoundError:
        directory, _, digest = source.rpartition("/")
        if isinstance(source, BlobPath) and (found := find_packed(_packs_beside(directory), digest)):
            return found[1]
        raise


def _packs_beside(directory: str | Path) -> str:
    return f"{directory}-packed"


class Blobs:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._prefix = f"{directory}/"

    def path(self, digest: str) -> str:
        return BlobPath(self._prefix + digest)

    def has(self, digest: str) -> bool:
        """Whether the copy is there and whole. Copies are not synced, so a power cut can leave one empty or zeroed."""
        try:
            return bool(digest) and digest_of(self.path(digest)) == digest
        except OSError:
            return False

    def save(self, source: str | bytes) -> str:
        """Keep a copy of `source`, and return the digest of the bytes that were copied."""
        partial = f"{self._prefix}{PARTIAL}{os.urandom(8).hex()}"
        copy = os.open(partial, os.O_WRONLY | os.O_CREAT, 0o600)
        try:
            try:
                digest = copy_source(source, copy)
            finally:
                os.close(copy)
            os.replace(partial, self.path(digest))
        except BaseException:
            with suppress(OSError):
                os.unlink(partial)
            raise
        return digest

    def pack(self, sources: Iterable[tuple[str, str | bytes]]) -> None:
        """Keep small contents, each given with its digest. One that has vanished or grown is left out."""

        def contents() -> Iterator[bytes]:
            for digest, source in sources:
                try:
                    # A file of its own is read before any pack, so it must be whole.
                    if digest in own_files:
                        self.renew(digest) or self.save(source)
                    elif len(content := read_source(source, LARGEST_PACKED + 1)) <= LARGEST_PACKED:
                        yield content
                except FileNotFoundError:
                    continue

        own_files = set(os.listdir(self.directory))  # to look up a name that is missing costs ten times as much
        write_pack(_packs_beside(self.directory), contents())

    def remove(self, digest: str) -> None:
        with suppress(FileNotFoundError):
            os.unlink(self.path(digest))

    def renew(self, digest: str) -> bool:
        """Count a blob as used just now, if it is whole and has a file of its own."""
        if is_whole := os.access(self.path(digest), os.F_OK) and self.has(digest):
            os.utime(self.path(digest))
        return is_whole

    def prune(self, room: int, oldest: float, keep: Container[str] = (), read: Iterable[str] = ()) -> None:
        """Remove what was last used before `oldest`, then the longest unused until the rest fits in `room` bytes.

        The digests in `keep` keep their files. Those in `read` are about to be read, and keep their packs.
        """
        found = [entry for entry in os.scandir(self.directory) if entry.name not in keep]
        needed = set()
        if os.path.isdir(packs := _packs_beside(self.directory)):
            found += os.scandir(packs)
            needed = {packed[0] for digest in read if (packed := find_packed(packs, digest))}
        for entry in sorted(found, key=lambda entry: (entry.name not in needed, -entry.stat().st_mtime_ns)):
            room -= entry.stat().st_size
            is_spare = room < 0 or entry.stat().st_mtime < oldest or entry.name.startswith(PARTIAL)
            if is_spare and entry.name not in needed:
                with suppress(FileNotFoundError):
                    os.unlink(entry)
