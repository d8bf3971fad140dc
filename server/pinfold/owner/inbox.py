"""The inbox: all that waits for the owner in every worktree, and the ways to settle it.

`waiting` and `find` give `Item`s, and the other functions take one. Each raises a Refusal if it can't do its job. An
item's texts are masked, but they are the agent's, so whoever shows them must escape them.
"""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from typing import Any, assert_never

from pinfold.connection import Connection, connect
from pinfold.git.checks.members import repos_of
from pinfold.guard.approvals import headline, question
from pinfold.guard.call import Caller
from pinfold.guard.decision import Code, Effect, Refusal
from pinfold.guard.policy.compose import Narrowing
from pinfold.guard.policy.loading import PolicyChoice
from pinfold.guard.result import Result, fenced, join_lines
from pinfold.logs import logger
from pinfold.owner import patches
from pinfold.owner.patches import FileDiff
from pinfold.owner.queue import Queue
from pinfold.review.diffs import diff_of
from pinfold.store.approvals import Answer, Approvals, ItemKind, Request, Stored
from pinfold.store.database import Database
from pinfold.store.directories import StateDirectories, known_roots
from pinfold.store.held import HeldChanges
from pinfold.store.trust import trusted_roots
from pinfold.tools.ask_owner import LONGEST_TEXT

_OUTPUT_TOLD = 1500
_COMMITS_SHOWN = 50


@dataclass(frozen=True)
class Item:
    id: str
    kind: ItemKind
    root: str
    title: str
    """One line: the part of a call that asks, the files of a change, or the start of a question."""
    time: float
    expires: float
    repeats: int
    request: Request

    @property
    def text(self) -> str:
        """All that a person should read before answering, but for `diff` and `commits`."""
        request = self.request
        match self.kind:
            case ItemKind.CALL:
                return question(self.root, request)
            case ItemKind.CHANGE:
                return f"Apply: {self.title}\nLevel: {request.effect}\nReason: {request.reason}\nIn: {self.root}"
            case ItemKind.FOLLOW_UP:
                return f"Queue this task:\n{request.what}"
            case ItemKind.QUESTION:
                return request.what
            case _:
                assert_never(self.kind)


def waiting(root: str) -> list[Item]:
    """What waits in one worktree, oldest first."""
    if not (StateDirectories.of(root).worktree / "state.db").exists():
        return []
    with _approvals(root) as approvals:
        return [_item(root, stored) for stored in approvals.entries()]


def everywhere(also: Iterable[str] = ()) -> list[Item]:
    """What waits in every worktree that still exists. One store that can't be read does not hide the others."""
    items = []
    # Version 0.1 noted no roots, so its requests are found only through the other two.
    for root in sorted({*known_roots(), *trusted_roots(), *also}):
        try:
            items += waiting(root) if os.path.isdir(root) else []
        except Refusal as refusal:
            logger().warning("the inbox of %s can't be read: %s", root, refusal.reason)
    return items


def find(item_id: str, items: Iterable[Item]) -> Item:
    if item := next((item for item in items if item.id == item_id.strip().lower()), None):
        return item
    raise _gone(item_id)


def diff(item: Item) -> str:
    """A held change as a unified diff, masked. Empty for the other kinds."""
    if item.kind is not ItemKind.CHANGE:
        return ""
    with _as_asked(item) as (connection, stored):
        changes = HeldChanges(connection.workspace.directories).load(stored.call)
        return diff_of(connection.workspace, connection.rules(), changes)


def file_diffs(item: Item, most: int | None = None) -> list[FileDiff]:
    """The same, for the first `most` files."""
    if item.kind is not ItemKind.CHANGE:
        return []
    with _as_asked(item) as (connection, stored):
        changes = HeldChanges(connection.workspace.directories).load(stored.call)
        return list(patches.diffs(connection, patches.files_of(changes)[:most]))


def commits(item: Item) -> list[str]:
    """A line for each commit that a waiting push may send, newest first."""
    if not (ids := item.request.commits):
        return []
    with _as_asked(item) as (connection, _):
        options = ("--no-walk", "--ignore-missing", "--stdin", "--format=%h %s")
        rules, given = connection.rules(), "\n".join(ids).encode()
        repos = repos_of(connection.workspace.git, rules.policy.members)
        listed = b"".join(git.run("log", *options, stdin=given) for git in repos if git.directories)
        lines = connection.workspace.credentials.mask(listed.decode(errors="replace"), rules).splitlines()
    lines = lines[:_COMMITS_SHOWN]
    return lines + ([f"and {len(ids) - len(lines):,} more"] if len(ids) > len(lines) else [])


def approve(item: Item, *, standing: bool = False, client: str = "the command line") -> Result:
    """Let the agent repeat a call, apply a held change, or queue a follow-up."""
    require_approvable(item, standing=standing)
    if item.kind is ItemKind.FOLLOW_UP:
        with closing(Database(StateDirectories.of(item.root))) as database, database.transaction():
            if not Approvals(database).answer(item.id, "settled"):
                raise _gone(item.id)
            entry = Queue(database).add({"goal": item.request.what})
        return Result(f"queued as task {entry.id}, for `pinfold run --queue`")
    if item.kind is ItemKind.CHANGE:
        with _as_asked(item) as (connection, _):
            return connection.gate.call("apply_held", {"id": item.id}, Caller(client, is_owner=True))
    message = f"I approved request {item.id}: {item.title}. You may repeat that call now."
    _settle(item, "standing" if standing else "granted", message)
    return Result("approved; the agent is told, and may repeat the call within a day")


def run(item: Item, *, client: str = "the command line", progress: Callable[[str], None] = lambda _: None) -> Result:
    """Approve a call and make it now, to its end. It gets the agent's policy and sandbox, and none of the owner's."""
    require_approvable(item)
    if item.kind is not ItemKind.CALL:
        return approve(item, client=client)
    with _as_asked(item) as (connection, stored):
        approvals = connection.workspace.approvals
        call = _call_of(item, approvals.payload(item.id))
        # What no approval lifts, such as a broken policy or a review that is missing, leaves the request waiting.
        if (decision := connection.gate.check(call["tool"], call["arguments"])).answer == "deny":
            raise decision.refusal()
        if not approvals.answer(item.id, "granted"):
            raise _gone(item.id)
        caller = Caller(client, for_agent=True, progress=progress)
        result = connection.gate.call(call["tool"], call["arguments"], caller)
        while result.outcome == "running":
            later = connection.gate.call("read_job", {"job": result.facts["job"]}, caller)
            body = join_lines(result.body.rpartition("\n")[0], later.body)
            result = replace(later, body=body).with_facts(receipt=result.facts["receipt"])
        if approvals.spend(item.id, ""):  # it was not used, and must not be later
            result = _outdated(item, result)
        if again := result.facts.get("approval"):
            result = result.with_lines(f"What it needs now waits as {again}: `pinfold approve {again} --run`.")
        heading = f"I approved request {item.id} and made the call myself: {item.title}. Its result:"
        approvals.tell(stored, f"{heading}\n{fenced(result.text[-_OUTPUT_TOLD:])}\n")
        return result


def deny(item: Item, why: str = "") -> Result:
    reason = f"My reason: {_checked(why)}" if why.strip() else "Don't ask again; do the work another way."
    _settle(item, "declined", f"I denied {item.kind} {item.id}: {item.title}. {reason}")
    if item.kind is ItemKind.CHANGE:
        with connect(item.root, PolicyChoice()) as connection, (workspace := connection.workspace).lock():
            HeldChanges(workspace.directories).keep_only({it.call for it in workspace.approvals.entries()})
    return Result("denied; the agent is told with its next result")


def answer(item: Item, text: str) -> Result:
    if item.kind is not ItemKind.QUESTION:
        hint = f"`pinfold approve {item.id}` allows it, and `pinfold deny {item.id} --why TEXT` refuses it"
        raise Refusal(Code.INVALID_ARGUMENTS, f"`{item.id}` is a {item.kind}, not a question", hint=hint)
    if not text.strip():
        raise Refusal(Code.INVALID_ARGUMENTS, "the answer is empty", hint=f"to give none: `pinfold deny {item.id}`")
    _settle(item, "settled", f"You asked ({item.id}): {item.title} My answer: {_checked(text)}")
    return Result("answered; the agent is told with its next result")


def require_approvable(item: Item, *, standing: bool = False) -> None:
    if item.kind is ItemKind.QUESTION:
        raise Refusal(Code.INVALID_ARGUMENTS, f"`{item.id}` is a question", hint=f"`pinfold answer {item.id} TEXT`")
    if standing and not item.request.may_stand:
        reason = "only a rule of at most E3 can get a standing approval"
        raise Refusal(Code.EFFECT_TOO_HIGH, reason, hint="approve this call alone, without --standing")


def require_runnable(item: Item) -> None:
    if item.kind is ItemKind.CALL:
        with _as_asked(item) as (connection, _):
            _call_of(item, connection.workspace.approvals.payload(item.id))


def _call_of(item: Item, payload: dict[str, Any] | None) -> dict[str, Any]:
    if not payload or "tool" not in payload or _outlives_its_call(payload["arguments"]):
        why = "it is a job or a tool of the client's own, holds a credential or predates `--run`"
        hint = f"approve it without --run, as `pinfold approve {item.id}`; the agent can then repeat the call"
        raise Refusal(Code.INVALID_ARGUMENTS, f"only the agent can make call `{item.id}`: {why}", hint=hint)
    return payload


def _item(root: str, stored: Stored) -> Item:
    request = stored.request
    return Item(stored.id, request.kind, root, headline(request), stored.time, stored.expires, stored.repeats, request)


def _outlives_its_call(arguments: dict[str, object]) -> bool:
    return bool(arguments.get("background") or arguments.get("interactive"))


def _outdated(item: Item, result: Result) -> Result:
    if item.request.commits is None or result.facts.get("code") != Code.APPROVAL_REQUIRED:
        return result
    refusal = Refusal(Code.CONFLICT, "the push would no longer send just what it would have sent when it was asked")
    conflict = Result.of_refusal(refusal.decision(Effect.PUBLISH)).with_lines("Nothing was sent.")
    return replace(conflict, facts=result.facts | conflict.facts)


def _checked(text: str) -> str:
    if len(text) > LONGEST_TEXT:
        reason = f"the text has {len(text):,} characters, more than {LONGEST_TEXT:,}"
        raise Refusal(Code.INVALID_ARGUMENTS, reason, hint="put it in a file of the repo, and name that")
    return text.strip()


def _settle(item: Item, how: Answer, message: str) -> None:
    with closing(Database(StateDirectories.of(item.root))) as database, database.transaction():
        is_for_an_agent = item.kind is not ItemKind.FOLLOW_UP and not Queue(database).take_answer(item.id, message)
        if not Approvals(database).answer(item.id, how, message if is_for_an_agent else ""):
            raise _gone(item.id)


@contextmanager
def _approvals(root: str) -> Iterator[Approvals]:
    with closing(Database(StateDirectories.of(root))) as database:
        yield Approvals(database)


@contextmanager
def _as_asked(item: Item) -> Iterator[tuple[Connection, Stored]]:
    """A connection with the flags of the server that took the item."""
    with _approvals(item.root) as approvals:
        stored, payload = approvals.get(item.id), approvals.payload(item.id) or {}
    if stored is None:
        raise _gone(item.id)
    choice, sandbox = PolicyChoice(), "auto"
    if setup := payload.get("setup"):
        base, flags, sandbox = setup
        level = None if flags["max_effect"] is None else Effect(flags["max_effect"])
        choice = PolicyChoice(base, Narrowing(level, tuple(flags["write"]), tuple(flags["allow"]), flags["role"]))
    with connect(item.root, choice, sandbox) as connection:
        yield connection, stored


def _gone(item_id: str) -> Refusal:
    hint = "it was answered, replaced or has expired; `pinfold inbox` lists what waits"
    return Refusal(Code.NOT_FOUND, f"no request `{item_id}` waits", hint=hint)
