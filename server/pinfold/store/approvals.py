"""The inbox: what waits for a person, their answers, and the messages that carry those to the agent."""

import json
import secrets
import time
from dataclasses import asdict, dataclass, field
from enum import StrEnum
from typing import Any, Literal, NamedTuple

from pinfold.guard.decision import Code, Refusal
from pinfold.store.database import Database

DAY_S = 86_400
DIALOG_S = 30 * 60
"""How long a client's dialog is waited for. The request stays in the inbox after that."""
HOLDS_FOR_S = DAY_S
MOST_WAITING = 100
"""Of each kind, in one worktree."""
_MESSAGES_KEPT_S = 30 * DAY_S
_MESSAGES_AT_ONCE = 10
Answer = Literal["granted", "standing", "declined", "settled"]


class ItemKind(StrEnum):
    CALL = "call"
    CHANGE = "change"
    QUESTION = "question"
    FOLLOW_UP = "follow-up"


@dataclass(frozen=True)
class Request:
    what: str
    """The exact command, the tool and its arguments, or the question."""
    effect: str
    reason: str
    asks: list[str]
    may_stand: bool
    client: str
    kind: ItemKind = ItemKind.CALL
    part: str = ""
    """The part of `what` that needs a person."""
    role: str = "implementer"
    programs: list[str] = field(default_factory=list)
    """As `guard.call.Terms` has them, like the next two."""
    commits: list[str] | None = None
    state: list[str] = field(default_factory=list)


class Stored(NamedTuple):
    id: str
    call: str
    """A digest of what is asked, by which a repeat is known."""
    server: str
    """The connection that asked last."""
    time: float
    expires: float
    repeats: int
    request: Request


class Approvals:
    def __init__(self, database: Database) -> None:
        self._database = database

    def request(self, call: str, server: str, request: Request, days: float, payload: object = None) -> str:
        """The id of this request, which is the same for as long as it waits.

        What an id stands for never changes, since a person may be reading it. A request on other terms replaces it.
        """
        now, rows = time.time(), self._database.rows
        with self._database.transaction():
            rows("DELETE FROM approvals WHERE state != 'standing' AND expires < ?", now)
            peers = [it for it in self.entries() if it.request.kind is request.kind]
            alike = [it for it in peers if it.call == call or _same_programs(it.request, request)]
            for it in alike:
                if _terms(it.request) == _terms(request):
                    renew = "UPDATE approvals SET server = ?, expires = ?, repeats = repeats + 1 WHERE id = ?"
                    rows(renew, server, now + days * DAY_S, it.id)
                    return it.id
            for it in alike or _to_make_room(peers):
                rows("DELETE FROM approvals WHERE id = ?", it.id)
            approval, body = secrets.token_hex(4), json.dumps(asdict(request))
            insert = "INSERT INTO approvals VALUES (?, ?, ?, 'waiting', ?, ?, ?, 1, ?)"
            rows(insert, approval, call, server, now, body, now + days * DAY_S, json.dumps(payload))
        return approval

    def entries(self) -> list[Stored]:
        """All that waits, oldest first."""
        return self._select("state = 'waiting' AND expires >= ?", time.time())

    def get(self, approval: str) -> Stored | None:
        return next(iter(self._select("state = 'waiting' AND expires >= ? AND id = ?", time.time(), approval)), None)

    def payload(self, approval: str) -> Any:
        """What is needed to act on a request, and not to show it."""
        (body,) = self._database.row("SELECT payload FROM approvals WHERE id = ?", approval) or (None,)
        return body and json.loads(body)

    def answer(self, approval: str, answer: Answer, message: str = "") -> bool:
        """Only a waiting request takes an answer, so none can be replayed."""
        with self._database.transaction():
            stored, now = self.get(approval), time.time()
            if stored is None or (answer == "standing" and not stored.request.may_stand):
                return False
            update = "UPDATE approvals SET state = ?, time = ?, expires = ?, payload = NULL WHERE id = ?"
            self._database.rows(update, answer, now, now + HOLDS_FOR_S, approval)
            if message:
                self.tell(stored, message)
        return True

    def standing(self, server: str) -> frozenset[str]:
        return frozenset(
            key for it in self._select("state = 'standing' AND server = ?", server) for key in it.request.asks
        )

    def unspent(self) -> list[Stored]:
        return self._select("call != '' AND time >= ? AND state IN ('granted', 'standing')", _ago(HOLDS_FOR_S))

    def spend(self, approval: str, server: str) -> bool:
        """False if another call was first."""
        with self._database.transaction():
            if not self._select("id = ? AND call != ''", approval):
                return False
            spend = "UPDATE approvals SET call = '', server = ?, state = replace(state, 'granted', 'used') WHERE id = ?"
            self._database.rows(spend, server, approval)
            self._database.rows("DELETE FROM messages WHERE approval = ?", approval)
        return True

    def tell(self, about: Stored, text: str) -> None:
        """Leave a message for the agent that asked."""
        self._database.rows("DELETE FROM messages WHERE time < ?", _ago(_MESSAGES_KEPT_S))
        insert = "INSERT INTO messages VALUES (NULL, ?, ?, ?, ?, ?, ?)"
        text = text.encode(errors="backslashreplace").decode()  # a file's name need not be UTF-8
        self._database.rows(insert, time.time(), about.request.role, about.server, about.id, about.time, text)

    def take_messages(self, role: str, server: str, started: float, after: int) -> dict[int, str]:
        """A message is used up by the connection that asked, or by one that started since and so takes its place.

        A connection that was there beside it reads the message too, and leaves it.
        """
        query = "SELECT id, server, asked, text FROM messages WHERE id > ? AND role = ? ORDER BY id LIMIT ?"
        found = {}
        for number, asker, asked, text in self._database.rows(query, after, role, _MESSAGES_AT_ONCE):
            found[number] = text
            if asker == server or started > asked:
                self._database.rows("DELETE FROM messages WHERE id = ?", number)
        return found

    def _select(self, condition: str, *values: object) -> list[Stored]:
        query = f"SELECT id, call, server, time, expires, repeats, request FROM approvals WHERE {condition} ORDER BY 4"
        return [_stored(row) for row in self._database.rows(query, *values)]


def _stored(row: tuple[str, str, str, float, float, int, str]) -> Stored:
    fields = json.loads(row[-1])
    return Stored(*row[:-1], Request(**fields | {"kind": ItemKind(fields.get("kind", ItemKind.CALL))}))


def _same_programs(one: Request, other: Request) -> bool:
    return bool(one.programs) and (one.programs, one.role) == (other.programs, other.role)


def _terms(request: Request) -> object:
    return request.asks, request.commits, request.state


def _to_make_room(peers: list[Stored]) -> list[Stored]:
    """A call can be made again, so the least and stalest gives way. Anything else holds work, and is never dropped."""
    if len(peers) < MOST_WAITING:
        return []
    if (kind := peers[0].request.kind) is not ItemKind.CALL:
        reason = f"the owner's inbox is full: {MOST_WAITING} {kind}s wait"
        raise Refusal(Code.TOO_LARGE, reason, hint="go on with other work until the owner has answered some")
    return [min(peers, key=lambda it: (it.request.effect, it.expires))]


def _ago(seconds: float) -> float:
    return time.time() - seconds
