"""The evaluator's view of the world: each act is ruled on again, and then done inside the cell."""

import errno
import os
import stat
from collections.abc import Mapping
from functools import partial

from pinfold.commands.facts import Facts
from pinfold.git.checks.fetches import FetchWatch
from pinfold.git.ref_lock import RefLock
from pinfold.guard.approvals import admit_program
from pinfold.guard.decision import Code, Decision, Effect, Refusal
from pinfold.guard.gate import admit
from pinfold.guard.holding import holds, may_hold, with_way_to_hold
from pinfold.guard.invocation import FileUse, Invocation, Ruling, Trait
from pinfold.guard.paths import find_on_path, is_beneath, lifted
from pinfold.sandbox.cell import FileInfo, Process, Program
from pinfold.sandbox.cell_process import SIGNALLERS
from pinfold.secrets.screening import screened
from pinfold.shell.analyze.check import decide_file_use, rule_on
from pinfold.shell.run.host import OpenMode
from pinfold.tools.patch import command as patch
from pinfold.tools.shell.credential_lock import CredentialLock, LockedProcess
from pinfold.tools.shell.facts import CellFacts, is_program_in
from pinfold.tools.shell.jobs import Stop, StopSwitch
from pinfold.tools.shell.networking import Networking
from pinfold.tools.shell.terminal import Terminal, require_no_grant
from pinfold.tools.shell.terms import has_input, program_key
from pinfold.tools.shell.transaction import Transaction

_OPEN_FLAGS = {
    "read": os.O_RDONLY,
    "write": os.O_WRONLY | os.O_CREAT | os.O_TRUNC,
    "append": os.O_WRONLY | os.O_CREAT | os.O_APPEND,
    "update": os.O_RDWR | os.O_CREAT,
}


class GuardedHost:
    def __init__(
        self,
        transaction: Transaction,
        facts: Facts,
        switch: StopSwitch,
        lock: CredentialLock,
        refs: RefLock,
        terminal: Terminal | None,
    ) -> None:
        self._terminal = terminal
        self._refs = refs
        self._transaction, self._facts, self._switch, self._lock = transaction, facts, switch, lock
        self._call, self._cell, self._read_only = transaction.call, transaction.cell, transaction.spec.read_only
        self._facts_once_changed = facts if self._cell.in_place or self._read_only else CellFacts(facts, self._cell)
        self.networking = Networking(transaction.workspace, transaction.call)
        git, members = transaction.workspace.git, self._call.policy.members
        self._fetches = FetchWatch(git, members, self._cell.changes, in_place=self._cell.in_place)
        self.used_network = False
        self.effect = Effect.OBSERVE
        self.traits: frozenset[Trait] = frozenset()
        """Those of the programs that have really been started."""
        self.notes: list[str] = []

    def check(self, invocation: Invocation) -> None:
        self._admit(rule_on(invocation, self._facts).decision)

    def spawn(self, invocation: Invocation, env: Mapping[str, str], fds: Mapping[int, int]) -> Process:
        ruling = rule_on(invocation, self._facts)
        self._admit(ruling.decision, count=False)
        if ruling.decision.asks:
            admit_program(self._call, ruling.decision, program_key(self._call, invocation), has_input(fds))
        argv = tuple(str(word) for word in ruling.argv or invocation.argv)
        if self._terminal:
            require_no_grant(argv[0], ruling)
        path = patch.NAME if argv[0] == patch.NAME else ruling.path
        if path is None:
            raise FileNotFoundError(errno.ENOENT, "command not found", argv[0])
        if self._transaction.spec.beside_job and os.path.basename(path) in SIGNALLERS:
            self.note("sandbox: a command can signal only its own processes. To end a background job, use stop_job.")
        cwd = invocation.cwd or self._facts.root
        writes_git = Trait.WRITES_GIT in ruling.traits
        program = Program(path, argv, env, cwd, fds, ruling.decision.effect, ruling.grant, writes_git=writes_git)
        role, program = self._lock.acquire(program, beside_job=invocation.beside_job, pushes=bool(ruling.pushes))

        def release() -> None:
            try:
                if ruling.pushes:
                    self._refs.share() if self._cell.in_place else self._refs.release()
            finally:
                self._lock.release(role)

        try:
            self._fetches.before(ruling)
            self._lock_refs(invocation, ruling)
            process = LockedProcess(self._start(program, invocation, ruling), release)
        except BaseException:
            release()
            raise
        if self._terminal:
            self._terminal.attach(process)
        return process

    def finish(self) -> None:
        """Call before the changes are committed. It waits for other calls' pushes, under which no ref may move."""
        if Trait.WRITES_GIT in self.traits:
            self._refs.share()
        if self._fetches.is_watching:
            self._cell.stop()
            self._fetches.verify()

    def _lock_refs(self, invocation: Invocation, ruling: Ruling) -> None:
        if ruling.pushes:
            if self._cell.in_place and Trait.WRITES_GIT in self.traits:
                # Another push may go first, and would take the refs that this command has moved for judged.
                self._transaction.check_egress(self.traits, invocation, ruling)
            self._refs.hold_alone()
        elif self._cell.in_place and Trait.WRITES_GIT in ruling.traits:
            self._refs.share()

    def _start(self, program: Program, invocation: Invocation, ruling: Ruling) -> Process:
        # While it waited for its turn, a program beside it can have put another repository in its way.
        if ruling.grant.logins and rule_on(invocation, self._facts).grant != ruling.grant:
            reason = f"the paths that `{program.argv[0]}` works with changed while it waited to start"
            raise Refusal(Code.CONFLICT, reason, hint="run it as a command of its own")
        if ruling.grant.network or ruling.decision.effect >= Effect.FETCH:
            self._transaction.check_egress(self.traits, invocation, ruling)
        self.effect = max(self.effect, ruling.decision.effect)
        self.traits |= ruling.traits
        self.used_network |= ruling.grant.network
        self._facts = self._facts_once_changed
        if program.path == patch.NAME:
            return self._apply_patch(program)
        if not ruling.grant.network:
            return self._cell.spawn(program)
        search = self._transaction.workspace.credentials.search(self._call.paths)
        with screened(program.fds, program.argv, search, lambda leak: self._switch.trip(Stop(leak))) as safe:
            return self.networking.spawn(self._cell, program._replace(fds=safe), ruling.reach)

    def _apply_patch(self, program: Program) -> Process:
        credentials, write = self._transaction.workspace.credentials, partial(self.open, mode="write")
        command = patch.PatchCommand(
            self._call, self._cell, self._facts, credentials, self._admit_path, write, program.cwd, program.fds
        )
        return command.run(program.argv[1:])

    def find_program(self, name: str, cwd: str, env: Mapping[str, str]) -> str | None:
        if name == patch.NAME:
            return name
        return find_on_path(name, env.get("PATH", ""), cwd, partial(is_program_in, self._cell))

    def open(self, path: str, mode: OpenMode) -> int:
        self._admit_path(path, mode != "read")
        descriptor = self._cell.open(path, _OPEN_FLAGS[mode])
        if mode != "read":
            self._lock.check_redirect(descriptor, path)
        return descriptor

    def enter(self, path: str) -> None:
        self._admit(decide_file_use(FileUse(path, None, writes=False), self._facts))

    def list_directory(self, path: str) -> list[tuple[str, bool]]:
        return self._cell.list_directory(path)

    def stat(self, path: str, *, follow: bool = True) -> FileInfo | None:
        found = self._cell.stat(path, follow=follow)
        # A command that only reads has the repo read-only, but `[ -w f ]` asks whether a later one could write.
        if found and self._read_only and found.mode & stat.S_IWUSR and is_beneath(found.real_path, self._facts.root):
            return found._replace(access=found.access | os.W_OK)
        return found

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def check_running(self) -> None:
        self._switch.check()

    def abort(self) -> None:
        self._cell.stop()

    def _admit_path(self, path: str, writes: bool) -> None:
        use, spec = FileUse(path, None, writes), self._transaction.spec
        decision = decide_file_use(use, self._facts)
        if holds(self._call.paths, decision.code):
            facts = CellFacts(self._facts, self._cell)
            facts.paths = lifted(facts.paths)
            if_open = decide_file_use(use, facts)
            if may_hold(self._call, decision.code) and not (self._cell.in_place or spec.background or spec.writes_git):
                # Like any program's write, it stays in the overlay. The commit refuses it, and can then hold it.
                decision = if_open
            elif if_open.allowed:
                decision = with_way_to_hold(decision, self._call.paths)
        self._admit(decision)

    def _admit(self, decision: Decision, *, count: bool = True) -> None:
        self._switch.check()
        admit(self._call, decision)
        if count:
            self.effect = max(self.effect, decision.effect)
