"""A cell whose programs each get a Landlock domain of their own, and a broker."""

import errno
import fcntl
import os
import stat
import threading
from collections import defaultdict
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from weakref import WeakKeyDictionary

from pinfold.guard.changes import Change, is_any_git_data
from pinfold.guard.decision import Effect
from pinfold.guard.invocation import Grant
from pinfold.guard.paths import is_beneath
from pinfold.launcher import landlock
from pinfold.launcher.protocol import Capability
from pinfold.sandbox.cell import CellSpec, FileInfo, Process, Program
from pinfold.sandbox.cell_process import Worker
from pinfold.sandbox.context import SandboxContext
from pinfold.sandbox.in_place.cell import PLAIN, LiveCell, Processes
from pinfold.sandbox.in_place.files import directory_of, status_in
from pinfold.sandbox.in_place.rights import unreadable_secrets
from pinfold.sandbox.in_place.tree import directories_above
from pinfold.sandbox.landlock import broker
from pinfold.sandbox.landlock.background import JobLedger, JobPermits, noting_listeners
from pinfold.sandbox.landlock.calls import filter_for
from pinfold.sandbox.landlock.clearing import Clearing
from pinfold.sandbox.landlock.datagrams import Datagrams
from pinfold.sandbox.landlock.domains import Answers, Domain, Terms
from pinfold.sandbox.landlock.entries import Entries
from pinfold.sandbox.landlock.grants import READ, WRITE, Inode, Ruleset
from pinfold.sandbox.landlock.ledger import Ledger
from pinfold.sandbox.landlock.metadata import Metadata
from pinfold.sandbox.landlock.permits import Permits
from pinfold.sandbox.landlock.signals import Signals
from pinfold.sandbox.landlock.sockets import Sockets
from pinfold.sandbox.landlock.spares import Spares
from pinfold.sandbox.landlock.tmp import Tmp, may_look_in_tmp
from pinfold.sandbox.landlock.writes import Writes
from pinfold.sandbox.own_tmp import OwnTmp
from pinfold.sandbox.view import View

_MayRead = Callable[[str], bool]


@dataclass(frozen=True)
class Shared:
    """What the cells of one server have in common."""

    abi: int
    processes: Processes
    spares: Spares
    listeners: set[int] = field(default_factory=set)
    datagrams: Datagrams = field(default_factory=Datagrams)
    domains: WeakKeyDictionary[Worker, Domain] = field(default_factory=WeakKeyDictionary)
    """Of the workers that can serve again."""
    uses_tmp: threading.Event = field(default_factory=threading.Event)
    """Something has been written in the private /tmp."""


class LandlockCell(LiveCell):
    ledger: Ledger

    def __init__(self, context: SandboxContext, spec: CellSpec, shared: Shared) -> None:
        only_reads = spec.read_only and not (spec.background or spec.fresh_home)
        super().__init__(context, spec, shared.processes, only_reads=only_reads)
        self._shared = shared
        limits = spec.paths.policy.limits
        self.ledger = (
            JobLedger(context, limits) if spec.background else Ledger(context, limits, self._stop_for_the_ledger)
        )
        self.ledger.is_beside_job = spec.beside_job
        self._readable: dict[Effect, set[Inode]] = defaultdict(set)
        self.when_closed += [self.ledger.close, context.secret_files.on_change(self._stop_if_a_secret_shows)]

    def worker_for(self, program: Program, view: View) -> Worker:
        tree = self.ledger.tree
        secrets = [tree.absolute(it) for it in unreadable_secrets(self.context, self.spec.paths, program.effect)]
        if self.only_reads and program.grant == Grant() and not program.proxied:
            return self._reading_worker(program, view, secrets)
        with closing(self._ruleset(program, view, secrets)) as ruleset:
            writes = self._writes_of(program, ruleset)
            may_read = partial(self._is_newer, ruleset.grants.readable, view) if self.spec.background else None
            answers = self._answers(program, view, secrets, writes, may_read)
            worker = self.process.fork(PLAIN)
            Domain(worker, answers.terms, ruleset).answer_with(answers)
        if writes:
            Clearing(writes, view.write, lambda: self.process.stopped).ahead_of(program)
        return worker

    def _reading_worker(self, program: Program, view: View, secrets: list[str]) -> Worker:
        answers, domains = self._answers(program, view, secrets, None, None), self._shared.domains
        while worker := self.process.reclaim(lambda it: it in domains and domains[it].terms == answers.terms):
            if worker.is_alive() and (domain := domains[worker]).grants.are_current():
                self._readable[program.effect] |= domain.grants.readable
                break
            self.process.dismiss(worker)
        else:
            with closing(self._ruleset(program, view, secrets)) as ruleset:
                worker = self.process.fork(PLAIN)
                domain = domains[worker] = Domain(worker, answers.terms, ruleset)
                worker.reusable = True
        domain.answer_with(answers)
        self.when_closed.append(partial(domain.end_program, answers.sockets))
        return worker

    def _ruleset(self, program: Program, view: View, secrets: list[str]) -> Ruleset:
        tops = self.ledger.tree.tops.values()
        ruleset = Ruleset(self._shared.abi, [*view.hide, *secrets], sends_udp=program.grant.network)
        try:
            ruleset.allow([*view.read, *tops], READ)
            ruleset.allow(view.write, READ | WRITE)
            ruleset.allow_shared_memory([*tops, str(self.context.directories.top)])
        except BaseException:
            ruleset.close()
            raise
        self._readable[program.effect] |= ruleset.grants.readable
        return ruleset

    def _answers(
        self, program: Program, view: View, secrets: list[str], writes: Writes | None, may_read: _MayRead | None
    ) -> Answers:
        root, abi = self.ledger.tree.root, self._shared.abi
        sockets, signals = self._sockets(program, view), Signals()
        # Git is given no empty secret, and would wait for the broker at the `.gitignore` of every directory.
        is_git = self.only_reads and program.effect is Effect.OBSERVE and os.path.basename(program.path) == "git"
        empty = frozenset() if is_git else self._opened_empty(secrets) | _hidden_from_yarn(program, view, root)
        redirects = None if writes else self._redirects(program)
        handlers = {
            **sockets.handlers(),
            **signals.handlers(program, scoped=abi >= landlock.SCOPES_SINCE),
            **Metadata(self.ledger, writes, view.write).handlers(),
            **Entries(self.ledger, writes, view.write, empty, abi, None, may_read, redirects).handlers(),
        }
        if self.spec.background:
            handlers["listen"] = noting_listeners(self.spec, handlers.get("listen"))
        own = OwnTmp(self.context, self.spec.paths.policy, view.temp, (*view.read, *view.sockets))
        looks = self._shared.uses_tmp.is_set() or may_look_in_tmp(program, root, own)
        handlers = Tmp(own, view.write, self._shared.uses_tmp).around(handlers, looks=looks)
        seccomp_filter = filter_for(tuple(handlers), reads=bool(empty), looks=looks)
        terms = Terms(view, tuple(secrets), program.grant.network, seccomp_filter, _kept_capabilities(root))
        return Answers(terms, handlers, sockets, signals)

    def may_write_git(self, program: Program) -> bool:
        return program.writes_git and program.effect >= Effect.EDIT and not self.spec.background

    def spawn(self, program: Program) -> Process:
        return super().spawn(program._replace(path=self._tmp.on_disk(program.path), cwd=self._tmp.on_disk(program.cwd)))

    def open(self, path: str, flags: int) -> int:
        if (place := self._tmp.on_disk(path)) != path and flags & os.O_CREAT:
            self._shared.uses_tmp.set()
        return super().open(place, flags)

    def list_directory(self, path: str) -> list[tuple[str, bool]]:
        return super().list_directory(self._tmp.on_disk(path))

    def stat(self, path: str, *, follow: bool = True) -> FileInfo | None:
        return super().stat(self._tmp.on_disk(path), follow=follow)

    @cached_property
    def _tmp(self) -> OwnTmp:
        return OwnTmp(self.context, self.spec.paths.policy)

    def open_to_write(self, path: str, flags: int) -> int:
        if self.spec.read_only:
            raise broker.fail(errno.EACCES)
        with self.ledger.turn(), directory_of(self.ledger.tree.absolute(path)) as (directory, name):
            place = self.ledger.place(directory, name, status_in(directory, name), path)
            return Writes(self._permits, self.ledger).open(place, flags, None)

    def changes(self) -> list[Change]:
        return self.ledger.changes()

    def stop(self) -> None:
        super().stop()
        self.ledger.end()

    @property
    def exceeded(self) -> str | None:
        return "undo_bytes" if self.ledger.is_full else super().exceeded

    def _stop_for_the_ledger(self, conflict: str | None) -> None:
        self.interrupted = self.interrupted or conflict
        threading.Thread(target=self.stop, daemon=True).start()  # it waits for the call that is being refused

    @cached_property
    def _permits(self) -> Permits:
        if self.spec.background:
            return JobPermits(self.context, self.spec, self.ledger)
        return Permits(self.context, self.spec, self.ledger, is_git=False)

    @cached_property
    def _gits_permits(self) -> Permits:
        return Permits(self.context, self.spec, self.ledger, is_git=True)

    def _writes_of(self, program: Program, ruleset: Ruleset) -> Writes | None:
        if self.spec.read_only or program.effect is Effect.OBSERVE:
            return None
        permits = self._gits_permits if self.may_write_git(program) else self._permits
        root = os.stat(self.context.root)
        spares = self._shared.spares.refill() if (root.st_dev, root.st_ino) in ruleset.split else []
        ruleset.allow(spares, READ)
        ruleset.allow_sockets(permits.scratch_in_the_root())
        if not spares:
            return Writes(permits, self.ledger)
        return Writes(permits, self.ledger, partial(self._shared.spares.move, frozenset(spares), ruleset.split))

    def _redirects(self, program: Program) -> tuple[Writes, set[Inode]] | None:
        """A program that only reads may still name its own output, as `tee /dev/stdout > file` does."""
        given = (os.fstat(it) for it in program.fds.values() if fcntl.fcntl(it, fcntl.F_GETFL) & os.O_ACCMODE)
        files = {(it.st_dev, it.st_ino) for it in given if stat.S_ISREG(it.st_mode)}
        return (Writes(self._permits, self.ledger), files) if files and not self.spec.read_only else None

    def _is_newer(self, readable: set[Inode], view: View, real: str) -> bool:
        """Beside a secret each entry has a rule of its own, and a job outlives those of the files that are edited."""
        path, paths = self.ledger.tree.relative(real), self.spec.paths
        if not path or is_any_git_data(path) or not readable.isdisjoint(_inodes_down_to(real)):
            return False
        masked = self.context.secret_files.masked(paths)
        return not (paths.secret_rule(path) or is_beneath(path, *masked) or is_beneath(real, *view.hide))

    def _opened_empty(self, secrets: list[str]) -> frozenset[str]:
        """The secrets, the files in those that are directories, and the symlinks that have a secret's name."""
        if not secrets:
            return frozenset()
        named = map(self.ledger.tree.absolute, self.context.secret_files.every(self.spec.paths))
        return frozenset((*secrets, *(path for path in named if is_beneath(os.path.realpath(path), *secrets))))

    def _sockets(self, program: Program, view: View) -> Sockets:
        services = self.spec.paths.policy.environment.connect if program.effect >= Effect.COMPUTE else []
        ports = [int(service.rpartition(":")[2]) for service in services if not service.startswith(("/", "~"))]
        places = [*view.write, *map(os.path.realpath, view.sockets)]
        ports += [program.proxied.route.port] if program.proxied else []
        shared, network = self._shared, program.grant.network
        datagrams = shared.datagrams if shared.abi >= landlock.UDP_SINCE and not network else None
        return Sockets(network, ports, places, shared.listeners, datagrams)

    def _stop_if_a_secret_shows(self) -> None:
        for effect, readable in list(self._readable.items()):
            for secret in unreadable_secrets(self.context, self.spec.paths, effect):
                if not self.process.stopped and not readable.isdisjoint(
                    _inodes_down_to(f"{self.context.root}/{secret}")
                ):
                    self.interrupted = f"the secret `{secret}` appeared in sight (a test's own belongs in $TMPDIR)"
                    self.stop()


def _hidden_from_yarn(program: Program, view: View, root: str) -> frozenset[str]:
    """Yarn 1 dies of an `npmrc` that it can see and not read. Only its projects pay for having each open brokered."""
    is_yarns = os.path.basename(program.argv[0]) == "yarn" or os.access(f"{root}/yarn.lock", os.F_OK)
    return frozenset(path for path in view.hide if is_yarns and path.endswith("npmrc") and os.path.isfile(path))


def _inodes_down_to(path: str) -> list[Inode]:
    inodes = []
    for step in (path, *directories_above(path)):
        with suppress(OSError):
            status = os.lstat(step or "/")
            inodes.append((status.st_dev, status.st_ino))
    return inodes


def _kept_capabilities(root: str) -> tuple[Capability, ...]:
    """Root in a container often works on another user's checkout. Landlock binds it with this right as without."""
    return (Capability.CAP_DAC_OVERRIDE,) if os.geteuid() == 0 and os.stat(root).st_uid != 0 else ()
