"""The end of a client's own edit: what the disk holds is committed, or put back.

A person may save the same file between the two events. Their lines are told from the call's wherever the two don't
overlap, and are then neither recorded nor put back. Where they can't be told apart, what is put back is first copied.
"""

import difflib
import shutil
from contextlib import suppress
from dataclasses import replace

from pinfold.fronts.hook.pending import Pending, PendingEdits, content_of
from pinfold.guard import approvals
from pinfold.guard.call import Call
from pinfold.guard.changes import Change, ChangeSet, Entry, Kind, Origin, changed_files
from pinfold.guard.commit import commit, judge, put_back
from pinfold.guard.decision import Code, Effect, Refusal
from pinfold.guard.result import Result, listing
from pinfold.store.approvals import ItemKind, Request
from pinfold.store.blobs import open_source
from pinfold.tools import edit

_ABOUT_CONTENT = (Code.SECRET_CONTENT, Code.SECRET_PATH, Code.OUTSIDE_ROOT)
_LARGEST_COMPARED = 2**20


def as_announced(store: PendingEdits, pending: Pending, changes: list[Change]) -> list[Change]:
    """The changes that are just what the call said. Without word of its success, no other is taken for the call's."""
    files = [
        change
        for change in changes
        if change.path in pending.expected and _holds(change.after, store.entry(pending.expected[change.path]))
    ]
    parents = [it for it in changes if it.only_directories and any(f.path.startswith(f"{it.path}/") for f in files)]
    return [*parents, *files]


def finish(call: Call, store: PendingEdits, pending: Pending, changes: list[Change]) -> Result:
    """Commit what is on the disk, or put it back. Call under the lock."""
    announced = as_announced(store, pending, changes)
    own = [it if it in announced else _agents_share(it, store, pending) for it in changes]
    mixed = [change.path for change, share in zip(changes, own, strict=True) if change != share]
    try:
        if mixed:
            _judge_content(call, changes)
    except Refusal as refusal:
        return _taken_back(call, refusal, changes, [it for it in changes if it not in announced])
    try:
        commit(call, ChangeSet(Origin.EDIT, own, in_place=True))
    except Refusal as refusal:
        return _taken_back(call, refusal, own, [it for it in changes if it not in announced])
    note = f"note: someone else has also changed {listing(mixed)}; undo leaves their lines" if mixed else ""
    return Result(note, {"changed": changed_files(own)})


def _judge_content(call: Call, changes: list[Change]) -> None:
    """Lines that look like somebody else's may still be the client's, so they are checked too."""
    try:
        judge(call, ChangeSet(Origin.EDIT, changes, in_place=True))
    except Refusal as refusal:
        if refusal.code in _ABOUT_CONTENT:
            raise


def _taken_back(call: Call, refusal: Refusal, changes: list[Change], doubtful: list[Change]) -> Result:
    result = Result.of_refusal(refusal.decision(Effect.EDIT)).with_facts(changed=[])
    copies = call.worktree.directories.worktree / "set-aside" / str(call.receipt)
    if files := [it.path for it in doubtful if it.after and it.after.kind is Kind.FILE]:
        for path in files:
            (copies / path).parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with open_source(call.worktree.root.location(path)) as file, open(copies / path, "wb") as copy:
                shutil.copyfileobj(file, copy)
        text = (
            f"Receipt {call.receipt} was refused, and put back. Did you edit {listing(files)} just then? See {copies}"
        )
        request = Request(call.mask(text), Effect.EDIT.label, "", [], False, call.caller.client, ItemKind.QUESTION)
        with suppress(Refusal):
            result = result.with_facts(approval=approvals.queue(call, str(copies), request, {}))
    try:
        put_back(call, ChangeSet(Origin.EDIT, changes))
    except Refusal as overtaken:
        return result.with_lines(f"It could not all be put back, since {overtaken.reason}. Tell the owner.")
    return result.with_lines(f"The edit was put back: {listing(changed_files(changes))}.")


def _agents_share(change: Change, store: PendingEdits, pending: Pending) -> Change:
    """Edits of one file that a client makes at once are the agent's too. The first to end records them all."""
    if (share := _own_share(change, store.entry(pending.expected.get(change.path)))) == change:
        return change
    for other in filter(None, map(store.get, store.files())):
        if other.receipt != pending.receipt and change.path in other.expected:
            before, expected = store.entry(other.before[change.path]), store.entry(other.expected[change.path])
            share = replace(share, before=_without(before, expected, share.before) or share.before)
    return share


def _own_share(change: Change, expected: Entry | None) -> Change:
    """The change from the file as it would be without the call's lines, if those are there and can be told apart."""
    return replace(change, before=_without(change.before, expected, change.after) or change.before)


def _without(before: Entry | None, expected: Entry | None, after: Entry | None) -> Entry | None:
    """`after`, less the edit from `before` to `expected`. None unless it holds all of that edit."""
    if not (before and after and expected and after.kind is Kind.FILE):
        return None
    if max(before.size, expected.size, after.size) > _LARGEST_COMPARED:
        return None
    old, said, now = ((content_of(it) or b"").splitlines(keepends=True) for it in (before, expected, after))
    kept = [block for block in difflib.SequenceMatcher(None, said, now).get_matching_blocks() if block.size]
    hunks = [it for it in difflib.SequenceMatcher(None, said, old).get_opcodes() if it[0] != "equal"]
    for _, start, end, old_start, old_end in reversed(hunks):
        # Lines that were removed have only their neighbours to show where they stood.
        first, last = (start, end) if start < end else (max(start - 1, 0), min(end + 1, len(said)))
        if not (block := next((it for it in kept if it.a <= first and last <= it.a + it.size), None)):
            return None
        now[start - block.a + block.b : end - block.a + block.b] = old[old_start:old_end]
    return edit.file_entry(b"".join(now), before.mode) if hunks else None


def _holds(entry: Entry | None, expected: Entry | None) -> bool:
    return (entry and entry.digest) == (expected and expected.digest)
