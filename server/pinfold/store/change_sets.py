"""The change sets that were kept, for undo, and the journal of the one being applied."""

import json
import time
import zlib
from collections.abc import Container, Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import Any, NamedTuple

from pinfold.guard.changes import Change, Entry, Kind
from pinfold.store.blobs import Blobs
from pinfold.store.database import Database

RESTORE = "restore"
"""The tool named in the receipt of a rollback. With the command that it takes back, it changes nothing."""
_ROWS_AT_ONCE = 200
_IS_WORK = f"""NOT EXISTS (SELECT 1 FROM chain WHERE chain.receipt = change_sets.receipt AND instr(body, '{RESTORE}')
    AND CASE WHEN json_valid(body) THEN json_extract(body, '$.tool') END = '{RESTORE}')"""
_IN_RANGE = f"receipt BETWEEN ? AND ? AND journal IS NULL AND {_IS_WORK}"


class Latest(NamedTuple):
    id: int = 0
    time: float = 0.0
    saved_so_far: int = 0
    """The bytes that all change sets up to this one have saved, which says when to prune."""
    journal: str | None = None
    """Set while it is being applied: the directories that may hold a half-written file."""


class ChangeSets:
    def __init__(self, database: Database, blobs: Blobs) -> None:
        self._database = database
        self._blobs = blobs

    def latest(self) -> Latest:
        query = "SELECT id, time, saved_so_far, journal FROM change_sets ORDER BY id DESC LIMIT 1"
        return Latest(*self._database.row(query) or ())

    def add(
        self,
        receipt: int,
        changes: Sequence[Change],
        saved_so_far: int,
        directories: Iterable[str] | None,
        scratch: Sequence[Change] = (),
    ) -> int:
        """With `directories`, the set counts as unfinished until `finish`."""
        body = _encoded(chain(map(_row, changes), ([*_row(change), "scratch"] for change in scratch)))
        journal = None if directories is None else json.dumps(sorted(directories))
        query = "INSERT INTO change_sets VALUES (NULL, ?, ?, ?, ?, ?, NULL)"
        return self._database.write(query, receipt, time.time(), saved_so_far, body, journal) or 0

    def finish(self, set_id: int) -> None:
        self._database.rows("UPDATE change_sets SET journal = NULL WHERE id = ?", set_id)

    def remove(self, set_id: int) -> None:
        self._database.rows("DELETE FROM change_sets WHERE id = ?", set_id)

    def forget_before(self, moment: float) -> None:
        self._database.rows("DELETE FROM change_sets WHERE time < ? AND id < (SELECT max(id) FROM change_sets)", moment)

    def by_id(self, set_id: int) -> list[Change]:
        return self._net("id = ?", set_id)

    def of_receipt(self, receipt: int) -> list[Change]:
        return self._net("receipt = ? AND journal IS NULL", receipt)

    def between(self, first: int, last: int, *, with_scratch: bool = True) -> list[Change]:
        """The net work of a range of receipts."""
        return self._net(_IN_RANGE, first, last, with_scratch=with_scratch)

    def steps(self, first: int, last: int, paths: Container[str] | None = None) -> Iterator[tuple[int, Change]]:
        """Each change in a range of receipts, or each to one of `paths`, in order, with its receipt."""
        query = f"SELECT receipt, changes FROM change_sets WHERE {_IN_RANGE} ORDER BY id"
        for receipt, body in self._database.rows(query, first, last):
            for path, before, after, *_ in json.loads(_text(body)):
                if paths is None or path in paths:
                    yield receipt, Change(path, self._unpacked(before), self._unpacked(after))

    def oldest_receipt(self) -> int:
        """The changes of earlier ones are forgotten."""
        return int(self._database.row("SELECT min(receipt) FROM change_sets")[0] or 0)

    def since(self, set_id: int) -> list[Change]:
        """The work that was done: without the scratch that was only saved."""
        return self._net(f"id > ? AND journal IS NULL AND {_IS_WORK}", set_id, keep_reverted=True, with_scratch=False)

    def receipts_since(self, set_id: int) -> list[int]:
        rows = self._database.rows(f"SELECT receipt FROM change_sets WHERE id > ? AND {_IS_WORK} ORDER BY id", set_id)
        return list(dict.fromkeys(receipt for (receipt,) in rows))

    def mark_undone(self, receipt: int, by: int) -> None:
        self._database.rows("UPDATE change_sets SET undone_by = ? WHERE receipt = ?", by, receipt)
        self._database.rows("UPDATE change_sets SET undone_by = NULL WHERE undone_by = ?", receipt)

    def mark_range_undone(self, first: int, last: int, by: int) -> None:
        redone = "UPDATE change_sets SET undone_by = NULL WHERE receipt < ?1 AND undone_by BETWEEN ?1 AND ?2"
        self._database.rows(redone, first, last)
        undone = f"UPDATE change_sets SET undone_by = ? WHERE undone_by IS NULL AND {_IN_RANGE}"
        self._database.rows(undone, by, first, last)

    def not_undone(self, before: int) -> list[int]:
        """Receipts below `before` whose changes still stand, newest first, a few at a time."""
        query = "SELECT DISTINCT receipt FROM change_sets WHERE receipt < ? AND undone_by IS NULL ORDER BY 1 DESC"
        return [receipt for (receipt,) in self._database.rows(f"{query} LIMIT 100", before)]

    def undone_by(self, receipt: int) -> int | None:
        found: int | None = self._database.row("SELECT max(undone_by) FROM change_sets WHERE receipt = ?", receipt)[0]
        return found

    def _net(
        self, condition: str, *values: int, keep_reverted: bool = False, with_scratch: bool = True
    ) -> list[Change]:
        """Several sets as one: each path's first `before` and last `after`, raced if someone changed it in between."""
        net: dict[str, tuple[Any, Any, bool]] = {}
        rows = self._database.rows(f"SELECT changes FROM change_sets WHERE {condition} ORDER BY id", *values)
        for changes in json.loads(f"[{','.join(_text(body) for (body,) in rows)}]"):
            for path, before, after, *is_scratch in changes:
                if is_scratch and not with_scratch:
                    continue
                start, reached, raced = net.get(path) or (before, before, False)
                net[path] = start, after, raced or not _is_same(reached, before)
        return [
            Change(path, self._unpacked(before), self._unpacked(after), raced)
            for path, (before, after, raced) in sorted(net.items())
            if keep_reverted or not _is_same(before, after)
        ]

    def _unpacked(self, packed: list[Any] | None) -> Entry | None:
        if packed is None:
            return None
        kind, mode, digest, target, size = packed
        return Entry(Kind(kind), mode, digest, target, size, source=self._blobs.path(digest) if digest else None)


def _is_same(one: list[Any] | None, other: list[Any] | None) -> bool:
    """As entries compare: without their sizes."""
    return (one and one[:-1]) == (other and other[:-1])


def _encoded(rows: Iterator[list[Any]]) -> str | bytes:
    """JSON. A long list is compressed as it is made, or its copies on the way to the disk would double the memory."""
    some = list(islice(rows, _ROWS_AT_ONCE))
    if len(some) < _ROWS_AT_ONCE:
        return json.dumps(some)
    compressor, parts = zlib.compressobj(1), list[bytes]()
    while some:
        text = ("," if parts else "[") + json.dumps(some, separators=(",", ":"), check_circular=False)[1:-1]
        parts.append(compressor.compress(text.encode()))
        some = list(islice(rows, _ROWS_AT_ONCE))
    return b"".join([*parts, compressor.compress(b"]"), compressor.flush()])


def _text(body: str | bytes) -> str:
    return body if isinstance(body, str) else zlib.decompress(body).decode()


def _row(change: Change) -> list[Any]:
    return [change.path, _packed(change.before), _packed(change.after)]


def _packed(entry: Entry | None) -> list[Any] | None:
    return [entry.kind, entry.mode, entry.digest, entry.target, entry.size] if entry else None
