"""One SQLite file a worktree, shared by all its servers."""

import os
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from pinfold.guard.decision import Code, Refusal
from pinfold.store.directories import StateDirectories
from pinfold.store.locks import is_at, locked

# Format N is what the first N scripts make. Add a script to change the format; never edit one.
MIGRATIONS = (
    """
    CREATE TABLE chain (position INTEGER PRIMARY KEY, receipt INTEGER NOT NULL, body TEXT NOT NULL, hash TEXT NOT NULL);
    CREATE INDEX chain_receipt ON chain (receipt);
    CREATE TABLE change_sets (
        id INTEGER PRIMARY KEY, receipt INTEGER NOT NULL, time REAL NOT NULL, saved_so_far INTEGER NOT NULL,
        changes TEXT NOT NULL, journal TEXT, undone_by INTEGER
    );
    CREATE INDEX change_sets_receipt ON change_sets (receipt);
    CREATE TABLE approvals (
        id TEXT PRIMARY KEY, call TEXT NOT NULL, server TEXT NOT NULL, state TEXT NOT NULL, time REAL NOT NULL,
        request TEXT NOT NULL
    );
    CREATE TABLE tasks (id INTEGER PRIMARY KEY, active INTEGER UNIQUE, task TEXT NOT NULL);
    CREATE TABLE reviews (id INTEGER PRIMARY KEY, review TEXT NOT NULL);
    CREATE TABLE verdicts (id INTEGER PRIMARY KEY, ledger INTEGER NOT NULL, verdict TEXT NOT NULL);
    CREATE INDEX verdicts_ledger ON verdicts (ledger);
    CREATE TABLE approved (
        lane TEXT, path BLOB, after TEXT, before TEXT, independent INTEGER,
        PRIMARY KEY (lane, path, after, before, independent)
    ) WITHOUT ROWID;
    """,
    """
    ALTER TABLE approvals ADD COLUMN expires REAL NOT NULL DEFAULT 0;
    ALTER TABLE approvals ADD COLUMN repeats INTEGER NOT NULL DEFAULT 1;
    ALTER TABLE approvals ADD COLUMN payload TEXT;
    UPDATE approvals SET expires = time + 7 * 86400;
    -- These had lapsed after five minutes, and must not come back.
    UPDATE approvals SET call = '' WHERE state != 'waiting' AND time < strftime('%s', 'now') - 300;
    CREATE TABLE messages (
        id INTEGER PRIMARY KEY AUTOINCREMENT, time REAL NOT NULL, role TEXT NOT NULL, server TEXT NOT NULL,
        approval TEXT NOT NULL, asked REAL NOT NULL, text TEXT NOT NULL
    );
    """,
    # For `receipts.Mark`.
    """
    CREATE INDEX chain_refused ON chain (receipt) WHERE instr(body, '"outcome":"refused"');
    CREATE INDEX chain_changed ON chain (receipt) WHERE instr(body, '"changed":["');
    CREATE INDEX chain_network ON chain (receipt) WHERE instr(body, '"network":[{');
    CREATE INDEX chain_commits ON chain (receipt) WHERE instr(body, '"commits":["');
    CREATE INDEX chain_checks ON chain (receipt) WHERE instr(body, '"checks":[{');
    """,
    "CREATE TABLE queue (id INTEGER PRIMARY KEY AUTOINCREMENT, entry TEXT NOT NULL);",
)
_BUSY_TIMEOUT_S = 30


def records_lost() -> Refusal:
    return Refusal(Code.IO_ERROR, "Pinfold's state directory was deleted during the call", hint="try again")


class Database:
    """Opened on first use, and again once its file is gone. Any failure is a refusal, so nothing runs unrecorded."""

    def __init__(self, directories: StateDirectories) -> None:
        self.directories = directories
        self.path = directories.worktree / "state.db"
        self._location = str(self.path)
        self._connection: sqlite3.Connection | None = None
        self._opened: os.stat_result | None = None
        self.mutex = threading.RLock()
        self.losses = 0
        """How often the file was found deleted or replaced."""
        self.rollbacks = 0

    def exists(self) -> bool:
        return self._connection is not None or self.path.exists()

    def rows(self, query: str, *values: object) -> list[Any]:
        return self._execute(query, values)[0]

    def write(self, query: str, *values: object) -> int | None:
        """The id of the row that this inserted, if it inserted one."""
        cursor = self._execute(query, values)[1]
        return cursor.lastrowid if cursor.rowcount else None

    def row(self, query: str, *values: object) -> Any:
        rows = self._execute(query, values)[0]
        return rows[0] if rows else None

    @contextmanager
    def transaction(self) -> Iterator[None]:
        with self.mutex:
            if self._connection and self._connection.in_transaction:
                yield
                return
            self.rows("BEGIN IMMEDIATE")
            try:
                yield
                self.rows("COMMIT")
            except BaseException:
                self.rollbacks += 1
                raise
            finally:
                if self._connection and self._connection.in_transaction:
                    self._connection.rollback()

    def close_if_lost(self) -> None:
        with self.mutex:
            if self._connection and self._opened and not is_at(self._location, self._opened):
                was_in_transaction = self._connection.in_transaction
                self.close()
                self.losses += 1
                if was_in_transaction:
                    raise records_lost()

    def close(self) -> None:
        with self.mutex:
            if self._connection:
                self._connection.close()
                self._connection = None

    def _execute(self, query: str, values: tuple[object, ...]) -> tuple[list[Any], sqlite3.Cursor]:
        with self.mutex:
            try:
                self.close_if_lost()
                cursor = (self._connection or self._connect()).execute(query, values)
                return cursor.fetchall(), cursor
            except (sqlite3.Error, OSError) as error:
                hint = f"the owner must check that {self.path} is whole and writable, and that its disk has room"
                raise Refusal(Code.IO_ERROR, f"Pinfold's records can't be used: {error}", hint=hint) from error

    def _connect(self) -> sqlite3.Connection:
        self.directories.create()
        with locked(self.directories.worktree / "open.lock"):
            if not self.path.exists():
                os.close(os.open(self.path, os.O_CREAT | os.O_WRONLY, 0o600))
            self._opened = os.stat(self.path)
            connection = sqlite3.connect(
                self.path, timeout=_BUSY_TIMEOUT_S, isolation_level=None, check_same_thread=False
            )
            try:
                self._migrate(connection)
            except BaseException:
                connection.close()
                raise
        self._connection = connection
        return connection

    def _migrate(self, connection: sqlite3.Connection) -> None:
        (found,) = connection.execute("PRAGMA user_version").fetchone()
        if found > len(MIGRATIONS):
            reason = f"`{self.path}` has format {found}, newer than this Pinfold's {len(MIGRATIONS)}"
            raise Refusal(Code.IO_ERROR, reason, hint="upgrade Pinfold")
        # A commit then survives a killed process without waiting for the disk.
        connection.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;")
        for version, script in enumerate(MIGRATIONS[found:], found + 1):
            connection.executescript(f"BEGIN; {script} PRAGMA user_version = {version}; COMMIT;")
