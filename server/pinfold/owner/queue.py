"""The tasks that wait for `pinfold run --queue`, and what became of each."""

from typing import Any, Literal, NamedTuple

from pinfold.guard.decision import Code, Refusal
from pinfold.guard.result import listing
from pinfold.review.store import dumped, loaded
from pinfold.store.database import Database

PRIORITIES = ("urgent", "normal", "low")


class Entry(NamedTuple):
    id: int
    arguments: dict[str, Any]
    """Those of the owner's `task_start`."""
    priority: str = "normal"
    state: Literal["queued", "running", "waiting", "done", "failed"] = "queued"
    branch: str = ""
    base: str = ""
    """The commit that the branch starts from."""
    came_from: str = ""
    """The owner's branch or commit, until the worktree is back on it."""
    started: float = 0
    task: int = 0
    """Its latest attempt."""
    receipt: int = 0
    """The one that started that attempt. 0 until it has."""
    questions: tuple[str, ...] = ()
    requests: tuple[str, ...] = ()
    """All that it has left in the inbox, questions included."""
    answers: tuple[str, ...] = ()
    stashed: bool = False
    summary: str = ""
    usage: dict[str, Any] = {}  # noqa: RUF012  (never changed in place)
    verdict: str | None = None
    screenshots: tuple[str, ...] = ()
    owners_edits: tuple[str, ...] = ()
    """Files on its branch, or in its stash, that someone else changed too."""
    displaced: dict[str, int] = {}  # noqa: RUF012  (never changed in place)
    """Files from which its agent removed someone else's uncommitted edit, and the receipt that holds each."""

    @property
    def goal(self) -> str:
        return str(self.arguments["goal"])

    def as_data(self) -> dict[str, Any]:
        keys = ("id", "goal", "priority", "state", "branch", "task", "questions", "stashed", "summary", "usage")
        return {key: getattr(self, key) for key in (*keys, "verdict", "screenshots", "owners_edits", "displaced")}

    @property
    def where(self) -> str:
        """Where its work is, for a person."""
        stash = ", and a stash" if self.stashed else ""
        edits = f"; it may hold your edits of {listing(list(self.owners_edits))}" if self.owners_edits else ""
        if self.displaced:
            receipts = ", ".join(map(str, sorted(set(self.displaced.values()))))
            edits += f"; its agent removed your edits of {listing(list(self.displaced))}, in receipt {receipts}"
        return f"{self.branch}{stash}{edits}"


def cost(usage: dict[str, Any]) -> str:
    known = usage["input_tokens"] is not None
    tokens = f"{usage['input_tokens']:,} tokens in, {usage['output_tokens']:,} out" if known else "tokens not reported"
    return f"{usage['seconds']:.1f} s, {tokens}"


class Queue:
    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, arguments: dict[str, Any], priority: str = "normal") -> Entry:
        with self._database.transaction():
            number = self._database.write("INSERT INTO queue VALUES (NULL, '')")
            return self._save(Entry(number or 0, arguments, priority))

    def entries(self) -> list[Entry]:
        """In the order that they run."""
        entries = [loaded(Entry, text) for (text,) in self._database.rows("SELECT entry FROM queue")]
        return sorted(entries, key=lambda entry: (PRIORITIES.index(entry.priority), entry.id))

    def get(self, number: int) -> Entry:
        if row := self._database.row("SELECT entry FROM queue WHERE id = ?", number):
            return loaded(Entry, row[0])
        raise Refusal(Code.NOT_FOUND, f"there is no queued task {number}", hint="`pinfold task list` shows them")

    def update(self, number: int, **fields: Any) -> Entry:
        with self._database.transaction():
            return self._save(self.get(number)._replace(**fields))

    def retry(self, number: int) -> None:
        with self._database.transaction():
            self._require_idle(number)
            self.update(number, state="queued")

    def drop(self, number: int) -> None:
        with self._database.transaction():
            self._require_idle(number)
            self._database.rows("DELETE FROM queue WHERE id = ?", number)

    def take_answer(self, request: str, message: str) -> bool:
        """Keep the owner's answer for the task that was set aside. The next agent may be another task's."""
        askers = [it for it in self.entries() if request in it.requests and it.state not in ("running", "done")]
        for entry in askers:
            questions = tuple(it for it in entry.questions if it != request)
            state = "queued" if entry.state == "waiting" and not questions else entry.state
            self.update(entry.id, questions=questions, answers=(*entry.answers, message), state=state)
        return bool(askers)

    def _require_idle(self, number: int) -> None:
        if self.get(number).came_from:
            hint = "wait for the run; if it was killed, `pinfold run --queue` takes it up"
            raise Refusal(Code.CONFLICT, f"queued task {number} is running", hint=hint)

    def _save(self, entry: Entry) -> Entry:
        self._database.rows("UPDATE queue SET entry = ? WHERE id = ?", dumped(entry), entry.id)
        return entry
