"""The guard's checks for credentials: none is added to a file or to git, and none is sent out."""

import os
import stat
from collections.abc import Callable, Iterable, Sequence, Set
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

from pinfold.git.checks.inspection import view_in
from pinfold.git.checks.members import from_root, members_in
from pinfold.git.checks.pushes import pushed_view
from pinfold.git.commits import tag_objects
from pinfold.git.outgoing import pushed_tips, unpublished
from pinfold.git.refs import Refs, read_refs
from pinfold.git.view import GitView
from pinfold.guard.actions import Egress
from pinfold.guard.call import Call
from pinfold.guard.changes import Commit, Origin, Recorded, is_any_git_data
from pinfold.guard.decision import Code, Refusal
from pinfold.guard.invocation import Trait
from pinfold.guard.judge import Judgement
from pinfold.guard.result import listing
from pinfold.secrets.credentials import Credentials, decide_names, scanned, sent_out
from pinfold.secrets.scanning import ObjectScans, decide_additions, has_findings, scan, scan_entry

_Held = Callable[[str], Set[str]]


def refuse_additions(credentials: Credentials, call: Call, judgement: Judgement) -> None:
    origin, view = judgement.change_set.origin, view_in(judgement)
    if origin.goes_back:  # to bytes that the repo held before
        return
    if origin is Origin.EDIT or not view:
        credentials.decide_changes(judgement.kept, call.paths).enforce()
        for member in members_in(judgement):
            records = replace(judgement, kept=[], staged=member.staged, commits=member.commits)
            _GitCheck(credentials, call, member.view).refuse_additions(records)
    elif judgement.kept and not _only_removes_files(judgement):
        # What git already held at a path adds nothing when a switch, a merge or a restore brings it back.
        _GitCheck(credentials, call, view).refuse_additions(judgement)


def _only_removes_files(judgement: Judgement) -> bool:
    records = judgement.staged or judgement.commits
    return not (records or any(change.after or is_any_git_data(change.path) for change in judgement.kept))


def refuse_hooks_beside_logins(call: Call, judgement: Judgement, egress: Egress) -> None:
    if judgement.dropped_hooks and "git" in egress.ruling.grant.logins:
        reason = f"this command wrote {listing(judgement.dropped_hooks)}, which git could run with the owner's logins"
        hint = "run the install in one call, and git or gh in the next"
        raise Refusal(Code.PROTECTED_PATH, reason, rule="no command plants a hook or a config key", hint=hint)


def refuse_sending(credentials: Credentials, call: Call, judgement: Judgement, egress: Egress) -> None:
    """Look at what a program with the network is about to get: its words, the files it names, the commits it pushes."""
    invocation, root = egress.invocation, call.worktree.root.path
    words = [str(word) for word in (*invocation.argv, *invocation.assigned.values())]
    credentials.decide_text(" ".join(words), call.paths).enforce()
    for location in egress.ruling.sends:
        path = location.removeprefix(f"{root}/")
        exempt = path != location and call.policy.allow_credentials.match(path)
        # What can't be opened here, the program can't send either.
        with suppress(OSError), open(egress.open(location, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            if stat.S_ISREG(os.fstat(file.fileno()).st_mode):
                found = scan(file, credentials.search(call.paths, patterns=not exempt))
                for what, line in found.credentials.values():
                    raise sent_out(what, f": line {line} of `{path}`").refusal()
    if Trait.PUSHES in egress.ruling.traits:
        view = pushed_view(call, judgement, egress)
        _GitCheck(credentials, call, view).refuse_push(pushed_tips(view, egress))


class _GitCheck:
    def __init__(self, credentials: Credentials, call: Call, view: GitView) -> None:
        self._call, self._view = call, view
        # In place, HEAD may already be a commit that is under judgement.
        head = (self._before.resolve("HEAD") or "") if view.in_place and view.changes else "HEAD"
        self._search = credentials.search(call.paths, head=head)
        self._objects = ObjectScans(view, self._search)

    def refuse_additions(self, judgement: Judgement) -> None:
        paths, exempt = self._call.paths, self._call.policy.allow_credentials
        files = {change.path: change for change in scanned(judgement.kept, paths)}

        def in_history(path: str) -> set[str]:
            return self._objects.held_in_history(path, self._known_tips)

        def in_history_or_stash(path: str) -> set[str]:
            stashes = [*self._before.stashes, *filter(None, [self._before.resolve("refs/stash")])]
            return self._objects.held_in_history(path, [*self._known_tips, *stashes])

        def put_aside(path: str) -> set[str]:
            earlier = scan_entry(files[path].before, self._search).credentials.keys() if path in files else set()
            return in_history_or_stash(path) | earlier

        decide_names(judgement.kept, self._search).enforce()
        after = {path: scan_entry(change.after, self._search) for path, change in files.items()}
        if has_findings(after):
            before = {path: scan_entry(change.before, self._search) for path, change in files.items()}
            decide_additions(before, after, exempt, in_history_or_stash).enforce()
        self._load(judgement.staged, judgement.commits)
        self._check_entries(judgement.staged, in_history_or_stash, "stage", "")
        for commit in judgement.commits:
            self._check_commit(commit, put_aside if commit.stash else in_history, "commit")
        if any(name.startswith(("refs/tags/", "reftable/")) for name in self._view.changes):
            tags = read_refs(self._view, self._view.after).tips("refs/tags/") - self._before.tips()
            self._objects.load(tags)
            for tag in tags:
                self._check_message(tag, "add")

    def refuse_push(self, tips: set[str]) -> None:
        published, commits = self._before.tips("refs/remotes/"), unpublished(self._view, tips)
        self._objects.load(tags := tag_objects(self._view, tips))
        for tag in tags:
            self._check_message(tag, "push")
        self._load((), commits)
        prefix = f"{self._view.git.root}/".removeprefix(f"{self._call.worktree.root.path}/")

        def held(path: str) -> set[str]:
            return self._objects.held_in_history(path.removeprefix(prefix), published)

        for commit in commits:
            self._check_commit(from_root(commit, prefix), held, "push")

    def _load(self, staged: Iterable[Recorded], commits: Sequence[Commit]) -> None:
        entries = [*staged, *(entry for commit in commits for entry in commit.entries)]
        self._objects.load(
            [*(commit.id for commit in commits), *(entry.after.blob for entry in entries if entry.after)]
        )

    def _check_commit(self, commit: Commit, held: _Held, act: str) -> None:
        self._check_message(commit.id, act)
        self._check_entries(commit.entries, held, act, f" in commit {commit.id[:10]}")

    def _check_message(self, name: str, act: str) -> None:
        for what, _ in self._objects.of(name).credentials.values():
            reason = f"this would {act} a credential ({what}) in the message of {name[:10]}"
            raise Refusal(Code.SECRET_CONTENT, reason, rule="no credential enters the repo", hint="leave it out")

    def _check_entries(self, entries: Sequence[Recorded], held: _Held, act: str, place: str) -> None:
        after = self._objects.by_path({entry.path: entry.after for entry in entries})
        if has_findings(after):
            before = self._objects.by_path({entry.path: entry.before for entry in entries})
            decide_additions(before, after, self._call.policy.allow_credentials, held, act=act, place=place).enforce()

    @cached_property
    def _before(self) -> Refs:
        return read_refs(self._view, self._view.before)

    @cached_property
    def _known_tips(self) -> set[str]:
        """What the repo had before the command, and what it has fetched since."""
        after = read_refs(self._view, self._view.after)
        return {*self._before.tips(), *after.tips("refs/remotes/"), *after.fetched}
