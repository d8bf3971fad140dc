"""The files that a command names: whether it may use each operand, and which executable its first word means."""

import posixpath
import re
from dataclasses import replace
from typing import NamedTuple

from pinfold.commands.facts import Facts
from pinfold.commands.marks import WRITTEN, Kind
from pinfold.guard.decision import Code, Decision, Effect, allow, deny
from pinfold.guard.invocation import Invocation, Unknown, Word
from pinfold.guard.paths import find_on_path, is_beneath, outside_root

_DEVICE = re.compile(
    r"/dev/(null|zero|full|u?random|tty|std(in|out|err)|fd/\d+)|/proc/(cpuinfo|meminfo|loadavg|version)"
)
_LONGEST_PATH = 4096


def absolute(word: Word, cwd: str | None) -> str | None:
    """None if it is not known yet, or is no path. `..` stays in, since it may follow a symlink."""
    if isinstance(word, Unknown) or "\0" in word or (cwd is None and not word.startswith("/")):
        return None
    path = posixpath.join(cwd or "/", word)
    return path if len(path) <= _LONGEST_PATH else None


def decide_path(word: Word, kind: Kind, cwd: str | None, facts: Facts) -> Decision:
    """Allow at the level that the use needs, or deny. An unknown word passes for now, and is checked once known."""
    if isinstance(word, Unknown):
        return _decide_partly_known(word, kind, cwd, facts)
    if kind is not Kind.MAYBE and len(posixpath.join(cwd or "", word)) > _LONGEST_PATH:
        reason = f"the path `{word[:60]}…` is longer than {_LONGEST_PATH:,} characters"
        return deny(
            Effect.OBSERVE, Code.TOO_LARGE, reason, hint="check the quoting: this word is taken for a file's name"
        )
    path = absolute(word, cwd)
    if path is None:
        return allow(Effect.COMPUTE if kind in WRITTEN else Effect.OBSERVE)
    if not word or _DEVICE.fullmatch(path) or (kind is Kind.MAYBE and not facts.exists(path)):
        return allow(Effect.OBSERVE)
    real = _resolve(path, kind, facts)
    if not is_beneath(real, facts.root):
        return _decide_outside(word, path, real, kind, facts)
    relative = real[len(facts.root) + 1 :]
    if kind in WRITTEN:
        return _decide_write(relative, real, kind, facts) if relative else allow(Effect.EDIT)
    if kind in (Kind.LOOK, Kind.DIRECTORY) or not relative:
        return allow(Effect.OBSERVE)
    return facts.paths.decide_read(relative, directory=facts.is_directory(real))


def _resolve(path: str, kind: Kind, facts: Facts) -> str:
    directory, name = posixpath.split(path)
    if kind in (Kind.LOOK, Kind.ENTRY) and name not in ("", ".", "..") and facts.resolve(path) != facts.root:
        return posixpath.join(facts.resolve(directory), name)
    return facts.resolve(path)


def _decide_partly_known(word: Unknown, kind: Kind, cwd: str | None, facts: Facts) -> Decision:
    writes = kind in WRITTEN
    start = absolute(word.prefix, cwd)
    if start is None or not (word.prefix or word.glob) or kind is Kind.MAYBE:
        return allow(Effect.COMPUTE if writes else Effect.OBSERVE)
    directory = word.prefix[: word.prefix.rfind("/") + 1] or "."
    inside = is_beneath(facts.resolve(posixpath.dirname(start)), facts.root)
    if inside:
        return allow(Effect.EDIT if writes else Effect.OBSERVE)
    if word.prefix.startswith("/") and not word.glob and (facts.root.startswith(start) or start.startswith("/dev/")):
        return allow(Effect.COMPUTE if writes else Effect.OBSERVE)
    return decide_path(directory, kind, cwd, facts)


def _decide_outside(word: str, path: str, real: str, kind: Kind, facts: Facts) -> Decision:
    writes = kind in WRITTEN
    starts_inside = is_beneath(path, facts.root)
    climbs_out = starts_inside and not is_beneath(posixpath.normpath(path), facts.root)
    if not starts_inside and facts.is_private(real):
        return _decide_private(word, real, kind, facts)
    if not writes and not climbs_out and facts.is_readable_outside(real):
        return allow(Effect.OBSERVE)
    refusal = outside_root(word, facts.root, Effect.EDIT if writes else Effect.OBSERVE)
    return replace(refusal, hint=f"{refusal.hint}, or `$TMPDIR` for throwaway files") if writes else refusal


def _decide_private(word: str, real: str, kind: Kind, facts: Facts) -> Decision:
    """`~` is the sandbox's private home. Removing it or reading keys from it is aimed at the owner's, so is refused."""
    home = facts.variables.get("HOME", "")
    if kind is Kind.ENTRY and real == home:
        return outside_root(word, facts.root, Effect.EDIT)
    if home and real.startswith(home + "/") and facts.paths.secret_rule(real[len(home) + 1 :]):
        return outside_root(word, facts.root)
    return allow(Effect.COMPUTE if kind in WRITTEN else Effect.OBSERVE)


def _decide_write(relative: str, real: str, kind: Kind, facts: Facts) -> Decision:
    def decide(directory: bool) -> Decision:
        decision = facts.paths.decide_write(relative, directory=directory)
        in_scratch = decision.code is Code.OUTSIDE_SCOPE or decision.code is Code.PROTECTED_PATH
        return allow(Effect.EDIT) if in_scratch and facts.paths.is_scratch(relative, directory=directory) else decision

    decision = decide(facts.is_directory(real))
    may_be_directory = kind is not Kind.WRITE and decision.code is Code.OUTSIDE_SCOPE and not facts.exists(real)
    return decide(True) if may_be_directory else decision


class Executable(NamedTuple):
    path: str | None = None
    agent_writable: bool = False
    """It lies where commands can write: whatever its name, it is project code."""
    is_default: bool = True
    """It is what its bare name means at the start of a command, or a program of the system."""
    outside: bool = False
    """It lies where no command may reach."""


def find_executable(name: str, call: Invocation, facts: Facts) -> Executable:
    if call.builtin:
        return Executable()
    if "/" not in name and "PATH" not in call.assigned:
        path = facts.find_program(name)
        return Executable(path, agent_writable=path is not None and _is_agent_writable(path, facts))
    path = absolute(name, call.cwd) if "/" in name else _search_assigned_path(name, call, facts)
    if path is None:
        return Executable(agent_writable="/" in name, is_default="/" not in name)
    plain = posixpath.normpath(path)
    on_path = plain == facts.find_program(posixpath.basename(name))
    if _is_agent_writable(path, facts):
        leaves = is_beneath(path, facts.root) and not is_beneath(plain, facts.root)
        return Executable(path, agent_writable=True, is_default=on_path and ".." not in path.split("/"), outside=leaves)
    return Executable(path, outside=not on_path and not facts.is_readable_outside(facts.resolve(path)))


def is_write_protected(path: str, facts: Facts) -> bool:
    """Whether the policy keeps the agent from changing this program of the repo."""
    if not is_beneath(path, facts.root) or facts.resolve(path) != path:
        return False
    relative = path[len(facts.root) + 1 :]
    return not facts.paths.decide_write(relative).allowed and not facts.paths.is_scratch(relative)


def _search_assigned_path(name: str, call: Invocation, facts: Facts) -> str | None:
    directories = call.assigned["PATH"]
    if directories is None or isinstance(directories, Unknown):
        return facts.find_program(name)

    def is_program(path: str) -> bool:
        # A relative entry of PATH finds nothing while the working directory is unknown.
        return absolute(path, None) is not None and facts.exists(path) and not facts.is_directory(path)

    found = find_on_path(name, directories, call.cwd or "", is_program)
    return None if found is None else absolute(found, call.cwd)


def _is_agent_writable(path: str, facts: Facts) -> bool:
    # `..` may pass through a directory of the agent's, and /proc and /dev mean something else inside the sandbox.
    if ".." in path.split("/"):
        return True
    spellings = ("/" + posixpath.normpath(path).lstrip("/"), facts.resolve(path))
    return any(
        is_beneath(spelling, facts.root) or spelling.startswith(("/proc/", "/dev/")) or facts.is_private(spelling)
        for spelling in spellings
    )
