"""The tasks, reviews and verdicts in a worktree's database."""

import json
import os
from typing import Any, TypeVar

from pinfold.guard.models import as_data, validator_of
from pinfold.review.task import Task
from pinfold.review.verdicts import APPROVALS, Review, Verdict
from pinfold.store.database import Database

Value = TypeVar("Value")


def dumped(value: Any) -> str:
    return json.dumps(as_data(value))


def loaded(kind: type[Value], text: str) -> Value:
    value: Value = validator_of(kind).validate_python(json.loads(text))
    return value


class Tasks:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._active: tuple[str, Task] | None = None

    def active(self) -> Task | None:
        """The same object for as long as the task is unchanged."""
        row = self._database.row("SELECT task FROM tasks WHERE active = 1") if self._database.exists() else None
        if row is None:
            return None
        known = self._active
        if known is None or known[0] != row[0]:
            known = self._active = (row[0], loaded(Task, row[0]))
        return known[1]

    def recent(self, count: int) -> list[Task]:
        """Newest first."""
        rows = self._database.rows("SELECT task FROM tasks ORDER BY id DESC LIMIT ?", count)
        return [loaded(Task, text) for (text,) in rows]

    def with_lessons(self, count: int = -1) -> list[Task]:
        """Newest first."""
        query = "SELECT task FROM tasks WHERE json_extract(task, '$.lesson') != '' ORDER BY id DESC LIMIT ?"
        return [loaded(Task, text) for (text,) in self._database.rows(query, count)]

    def get(self, number: int) -> Task | None:
        row = self._database.row("SELECT task FROM tasks WHERE id = ?", number)
        return loaded(Task, row[0]) if row else None

    def last_id(self) -> int:
        return int(self._database.row("SELECT max(id) FROM tasks")[0] or 0)

    def save(self, task: Task) -> None:
        upsert = "INSERT INTO tasks VALUES (?1, ?2, ?3) ON CONFLICT (id) DO UPDATE SET active = ?2, task = ?3"
        self._database.rows(upsert, task.id, 1 if task.active else None, dumped(task))


class Reviews:
    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, review: Review) -> Review:
        with self._database.transaction():
            review = review._replace(id=1 + (self._database.row("SELECT max(id) FROM reviews")[0] or 0))
            self._database.rows("INSERT INTO reviews VALUES (?, ?)", review.id, dumped(review))
        return review

    def get(self, number: int) -> Review | None:
        row = self._database.row("SELECT review FROM reviews WHERE id = ?", number)
        return loaded(Review, row[0]) if row else None

    def waiting(self, ledger: int) -> list[Review]:
        """The latest review of each lane, where no verdict has followed it. Oldest first."""
        query = """
            SELECT max(id), review FROM (SELECT * FROM reviews ORDER BY id DESC LIMIT 50)
            WHERE json_extract(review, '$.ledger') = ? GROUP BY json_extract(review, '$.kind', '$.lane') ORDER BY 1"""
        answered = {verdict.review.id for verdict in self.verdicts(ledger)}
        return [loaded(Review, text) for number, text in self._database.rows(query, ledger) if number not in answered]

    def verdicts(self, ledger: int) -> list[Verdict]:
        rows = self._database.rows("SELECT verdict FROM verdicts WHERE ledger = ? ORDER BY id", ledger)
        return [loaded(Verdict, text) for (text,) in rows]

    def last_verdict_id(self) -> int:
        return int(self._database.row("SELECT max(id) FROM verdicts")[0] or 0)

    def record(self, verdict: Verdict) -> None:
        review = verdict.review
        with self._database.transaction():
            self._database.rows("INSERT INTO verdicts VALUES (?, ?, ?)", verdict.id, review.ledger, dumped(verdict))
            for listed in review.listed:
                for after in listed.after:
                    key = (review.lane, os.fsencode(listed.path), after)
                    if verdict.effective not in APPROVALS:
                        self._database.rows("DELETE FROM approved WHERE lane = ? AND path = ? AND after = ?", *key)
                        continue
                    for before in listed.before:
                        insert = "INSERT OR IGNORE INTO approved VALUES (?, ?, ?, ?, ?)"
                        self._database.rows(insert, *key, before, not verdict.self_review)

    def approves(self, lane: str, path: str, before: str, after: str, *, independently: bool) -> bool:
        """Whether approved changes lead from one version of a file to the other."""
        query = "SELECT before, after FROM approved WHERE lane = ? AND path = ? AND independent >= ?"
        steps = self._database.rows(query, lane, os.fsencode(path), independently)
        reached = {before}
        while more := {end for start, end in steps if start in reached} - reached:
            reached |= more
        return after in reached
