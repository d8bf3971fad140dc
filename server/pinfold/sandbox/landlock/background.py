"""A background job's writes to the live repo.

A server runs for hours beside other calls and the owner, and stopping it is its usual end. So it is not a transaction.
Each path is decided on before it is written, the job claims none and meets no conflict, and what it wrote stays.
Whatever it overwrites is saved first, again each time that someone else has changed it.
"""

import os
import stat
from contextlib import suppress

from pinfold.filesystem import Watched
from pinfold.git.repository import Git
from pinfold.guard.changes import Change, Kind
from pinfold.guard.decision import Refusal
from pinfold.guard.faults import symlink_fault, write_fault
from pinfold.guard.policy.schema import Limits
from pinfold.sandbox.cell import CellSpec
from pinfold.sandbox.context import SandboxContext
from pinfold.sandbox.in_place.tree import directories_above
from pinfold.sandbox.landlock.broker import Answer, Handler, Request, signed
from pinfold.sandbox.landlock.duplicates import duplicate
from pinfold.sandbox.landlock.ledger import Act, Ledger
from pinfold.sandbox.landlock.permits import Permits
from pinfold.sandbox.landlock.places import Place
from pinfold.store.write_logs import EARLIER, Phase, State, Step, WriteLog, is_file

_FOREGROUND = "Do that in a command without `background`"
_TRACKED = f"git tracks it. {_FOREGROUND}; if it is a database or a log, `git rm --cached` it and ignore it"
_IMPORTED = f"clients load it as instructions. {_FOREGROUND}"


class JobLedger(Ledger):
    _settle_s = 0.1  # a log stays open for as long as the job runs
    _can_take = _meets_conflicts = False

    def __init__(self, context: SandboxContext, limits: Limits) -> None:
        super().__init__(context, limits, lambda conflict: None)

    def note(self, place: Place, act: Act, *, scratch: bool) -> None:
        log, path, now = self.log or self._begin(), place.path, place.state
        step = log.steps.get(path)
        if step is None or not step.made(now):
            if step:
                self._put_aside(log, path, step)
            step = Step(next(self._numbers), scratch, Phase.SETTLED, now, now)
            if place.status and place.is_file and place.status.st_size <= self._room[scratch]:
                duplicate(place.name, place.directory, log.saved(step), None, link=False, sync=not scratch)
                step = log.with_digest(step)
                self._room[scratch] -= place.status.st_size
        is_first_write = place.is_file and step.is_void and not scratch
        log.put(path, step._replace(phase=Phase.ACTING))
        self._acting[path] = step
        if is_first_write:
            log.sync()

    def _begin(self) -> WriteLog:
        self.header = self.header._replace(background=True)
        return super()._begin()

    def _put_aside(self, log: WriteLog, path: str, step: Step) -> None:
        if not (step.before and os.path.exists(log.saved(step))):
            return
        if step.is_void:
            os.unlink(log.saved(step))
            self._room[step.scratch] += step.before.size
        else:
            log.put(f"{path}{EARLIER}{step.number}", step)

    def _is_shared(self, path: str) -> bool:
        return False

    def _change(self, log: WriteLog, path: str, now: State | None) -> Change | None:
        step = log.steps[path]
        if step.before and is_file(step.before) and not (step.scratch or os.path.exists(log.saved(step))):
            after = now and now.entry(self.tree.absolute(path), digested=False)
            return None if now == step.before else Change(path, step.before.entry(None, digested=False), after)
        return super()._change(log, path, now)


class JobPermits(Permits):
    """Scratch, and what is in scope, unless git tracks it."""

    def __init__(self, context: SandboxContext, spec: CellSpec, ledger: Ledger) -> None:
        super().__init__(context, spec, ledger, is_git=False)
        self._repos = {"": _Tracked(context.git)}

    def may_change(self, place: Place) -> bool:
        is_symlink = place.status is not None and stat.S_ISLNK(place.status.st_mode)
        return self._allows(place.path, _kind(place.is_directory, is_symlink))

    def may_put(self, place: Place, *, directory: bool = False, symlink: bool = False) -> bool:
        return (not place.status or self.may_change(place)) and self._allows(place.path, _kind(directory, symlink))

    def is_logged(self, path: str, directory: bool, *, goes: bool = False) -> bool:
        """Every directory is, so that what a rename takes along is decided on too."""
        top = self.scratch_top(path, directory)
        return directory or top is None or self._may_hold_work(top)

    def _allows(self, path: str, kind: Kind) -> bool:
        try:
            why = self._objection(path, kind)
        except Refusal as refusal:
            why = f"{refusal.reason}; {refusal.hint}" if refusal.hint else refusal.reason
        if why:
            self._spec.oversight.note_refusal(path, why)
        return not why

    def _objection(self, path: str, kind: Kind) -> str | None:
        paths, directory = self.paths, kind is Kind.DIRECTORY
        if not self._keeps_scratch:
            return f"the ceiling is {self._spec.ceiling.label}"
        scratch = self.scratch_top(path, directory) is not None
        is_guarded = paths.protect_rule(path, directory=directory) or paths.secret_rule(path, directory=directory)
        fault = write_fault(paths, path, directory=directory) if is_guarded or not scratch else None
        if fault := fault or (symlink_fault(paths, path) if kind is Kind.SYMLINK else None):
            return f"it {fault.saying} ({fault.rule}); {fault.hint}"
        if not self._is_in_reach(path):
            return "it is a secret"
        if path in self._repos[""] or (not scratch and self._is_tracked_beneath(path)):
            return _TRACKED
        if not directory and self._is_instructions(path):
            return _IMPORTED
        self._spec.oversight.vet(path, kind, scratch=scratch)
        return None

    def _is_tracked_beneath(self, path: str) -> bool:
        """By a submodule, or by a member of a folder of repos."""
        for top in filter(None, directories_above(path)):
            if top not in self._repos and os.path.lexists(f"{self._git.root}/{top}/.git"):
                self._repos[top] = _Tracked(Git(f"{self._git.root}/{top}"))
            if path[len(top) + 1 :] in self._repos.get(top, ()):
                return True
        return False


class _Tracked:
    """The paths in HEAD or in the index, as they are now."""

    def __init__(self, git: Git) -> None:
        self._git = git
        self._staged: Watched[frozenset[str]] = Watched(lambda _: [f"{it}/index" for it in git.directories or ()])

    def __contains__(self, path: str) -> bool:
        if not self._git.directories:
            return False
        return path in self._git.head_paths() or path in self._staged.get(None, self._list)

    def _list(self) -> frozenset[str]:
        return frozenset(os.fsdecode(self._git.run("ls-files", "-z")).split("\0"))


def noting_listeners(spec: CellSpec, listen: Handler | None = None) -> Handler:
    def handle(call: Request) -> int | Answer:
        with suppress(OSError):
            inode = os.stat(f"/proc/{call.pid}/fd/{signed(call.args[0])}").st_ino
            spec.oversight.note_listener(int(call.status("Tgid")), inode)
        return listen(call) if listen else Answer.CONTINUE

    return handle


def _kind(directory: bool, symlink: bool) -> Kind:
    return Kind.DIRECTORY if directory else Kind.SYMLINK if symlink else Kind.FILE
