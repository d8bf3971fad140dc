"""What an approval of a command covers: the programs in it that ask, and the commits that it would push."""

import hashlib
import json
import os
import re
import shlex
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from pinfold.commands.facts import Facts
from pinfold.guard.call import Call, Terms
from pinfold.guard.decision import ApprovalKey, Asking, Effect, Refusal
from pinfold.guard.invocation import Invocation, Ruling, Unknown
from pinfold.guard.reach import decide_connect
from pinfold.workspace import Workspace

Program = tuple[Invocation, Ruling]


def programs_in(command: str, cwd: str, facts: Facts) -> list[Program]:
    # Slow to import, and most verbs run no command.
    from pinfold.shell.analyze.analyzer import analyze
    from pinfold.shell.analyze.check import rule_on
    from pinfold.shell.parse.parser import parse

    parts = analyze(parse(command), cwd, facts.variables)
    return [(part, rule_on(part, facts)) for part in parts if isinstance(part, Invocation)]


@dataclass(frozen=True)
class CommandTerms:
    """Works out a call's `Terms`. A call with several commands, such as a plan, has a chain of these."""

    workspace: Workspace
    call: Call
    command: str
    cwd: str
    facts: Facts
    earlier: Callable[[], Terms]

    def __call__(self) -> Terms:
        from pinfold.tools.shell import push_terms  # slow to import, and most commands ask nothing

        call, programs = self.call, self._programs()
        by_level = sorted(programs, key=lambda it: -it[1].decision.effect)
        asking = [(invocation, asks) for invocation, ruling in by_level if (asks := self._asks(ruling))]
        keys = frozenset(key for _, asks in asking for key in asks)
        # Below E2, an approval also raises the ceiling for whatever runs beside its programs.
        portable = call.tool == "run_shell" and call.policy.max_effect >= Effect.EDIT
        if any(key.asking is Asking.HOST for key in keys):  # a host is opened to all of the command's programs
            portable = portable and all(self._asks(ruling) for _, ruling in programs if ruling.grant.network)
        portable = portable and all(_stands_alone(invocation, self.command) for invocation, _ in asking)
        commits, state = push_terms.pushed(self.workspace, call.policy.members, programs)
        part = "; ".join(dict.fromkeys(_shown(invocation, self.facts.root) for invocation, _ in asking))
        return Terms(
            part=part + push_terms.unusual_upstream(self.workspace, call.policy.members, programs),
            asks=keys,
            programs=tuple(sorted(program_key(call, invocation) for invocation, _ in asking)) if portable else (),
            commits=commits,
            state=state,
        )

    def _asks(self, ruling: Ruling) -> frozenset[ApprovalKey]:
        from pinfold.tools.shell.networking import connects_of  # slow to import

        policy = self.call.policy
        hosts = connects_of(self.workspace, self.call, ruling.reach) if ruling.grant.network else []
        return ruling.decision.asks.union(*(decide_connect(policy, connect).asks for connect in hosts))

    def _programs(self) -> list[Program]:
        earlier = self.earlier._programs() if isinstance(self.earlier, CommandTerms) else []
        try:
            return earlier + programs_in(self.command, self.cwd, self.facts)
        except Refusal:  # text that is not understood never runs
            return earlier


def has_input(fds: Mapping[int, int]) -> bool:
    return 0 in fds and not os.path.samestat(os.fstat(fds[0]), os.stat(os.devnull))


def program_key(call: Call, invocation: Invocation) -> str:
    """A digest of all that a person allows with one program: its words, place and variables, and how it is run."""
    how = {key: value for key, value in call.arguments.items() if value and key in ("background", "interactive")}
    variables = {name: value for name, value in invocation.assigned.items() if name not in ("PWD", "OLDPWD")}
    parts = [invocation.argv, os.path.normpath(invocation.cwd or ""), variables, how]
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=repr).encode()).hexdigest()


def is_known(invocation: Invocation) -> bool:
    words = (*invocation.argv, *invocation.assigned.values())
    return invocation.cwd is not None and not any(isinstance(word, Unknown) for word in words)


def _stands_alone(invocation: Invocation, command: str) -> bool:
    """Whether its words say all that it does. In doubt they don't; real input is also refused as the program starts."""
    after_a_pipe = rf"(?<!\|)\|(?!\|)[^|;]*{re.escape(str(invocation.argv[0]))}"
    return is_known(invocation) and not (invocation.builtin or "<" in command or re.search(after_a_pipe, command))


def _shown(invocation: Invocation, root: str) -> str:
    def word(it: str | Unknown) -> str:
        return shlex.quote(it) if isinstance(it, str) else it.source

    assigned = [f"{name}={word(it)}" for name, it in invocation.assigned.items() if it and "PWD" not in name]
    place = os.path.relpath(invocation.cwd, root) if invocation.cwd else "a computed directory"
    return " ".join([*assigned, *map(word, invocation.argv)]) + ("" if place == "." else f" (in {place})")
