"""Builds the tree of programs that an invocation starts, as in `env` > `xargs` > `rm`, and rates each one."""

import itertools
import posixpath
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from pinfold.commands.catalogue import Catalogue, Entry, EnvironmentVariables
from pinfold.commands.facts import Facts
from pinfold.commands.files import Executable, absolute, decide_path, find_executable
from pinfold.commands.marks import PATHS, WRITTEN, Flag, Kind, Marks
from pinfold.commands.rating import Rating, rate
from pinfold.commands.reading import Argument, Reading, Wrapped, known_text, read_arguments
from pinfold.guard.decision import Code, Decision, Effect, Refusal, allow
from pinfold.guard.invocation import FileUse, Invocation, Trait, Unknown, Word
from pinfold.guard.paths import is_beneath, outside_root

MAX_DEPTH = 16
MAX_WRAPPED = 500
_LOOPBACK = re.compile(r"(?:https?://)?(?:localhost|127\.0\.0\.1|0\.0\.0\.0|\[::1\]):(\d{1,5})(?:[/?#]|\Z)")
_PROBE_WORD = re.compile(r"-[46nuvz]*(?:w\d*)?|\d+(?:-\d+)?")
_PROBED_HOSTS = (["localhost"], ["127.0.0.1"], ["0.0.0.0"], ["::1"])
_PROJECT_CODE = frozenset({Trait.PROJECT_CODE})


class RatingContext(NamedTuple):
    """What rating needs besides the facts of the machine."""

    catalogue: Catalogue
    variables: EnvironmentVariables
    analyze: Callable[[str, str | None, Facts], list[Invocation | FileUse]]
    """Static analysis of nested shell text. Passed in, because `shell` imports this package."""
    check_time: Callable[[], None] = lambda: None
    """Raises a Refusal once rating has taken too long."""


@dataclass(frozen=True)
class WrapperEffects:
    """What the wrappers around a program do to it."""

    depth: int = 0
    count: Iterator[int] = field(default_factory=itertools.count)
    """Numbers the programs of the whole tree."""
    adds_arguments: str = ""
    """The wrapper, such as `xargs`, that adds arguments which no later check sees."""
    project_code: bool = False
    runs: str = ""
    ambiguous: str = ""


@dataclass(eq=False)
class Step:
    """One program of an invocation, with those that it wraps."""

    call: Invocation
    program: str
    executable: Executable
    reading: Reading
    rating: Rating
    wrappers: WrapperEffects
    shadows_listed: bool = False
    """A program of the project with the name of one that the catalogue lists as no project code."""
    untrusted_repo: bool = False
    """It works in or with a repo that the agent can have set up, hooks and config included."""
    directory: str | None = None
    """Where it works, if that is known."""
    files: list[Decision] = field(default_factory=list)
    reads: list[str] = field(default_factory=list)
    wrapped: list["Step"] = field(default_factory=list)

    @property
    def name(self) -> str:
        """The program and its subcommands. An unlisted subcommand is named too."""
        words = [self.program, *self.reading.subcommands]
        if self.rating.effect is None and self.reading.entry.children:
            words += [arg.value for arg in self.reading.operands[:1] if isinstance(arg.value, str)]
        return " ".join(words)

    @property
    def runs(self) -> str:
        return self.rating.runs or self.wrappers.runs

    @property
    def ambiguous(self) -> str:
        """An unknown option, whose value may be the word that was taken for this program or its subcommand."""
        return self.wrappers.ambiguous or (self.reading.unknown_option if self.reading.ambiguous else "")

    @property
    def is_known(self) -> bool:
        return all(isinstance(word, str) for word in self.call.argv)

    def walk(self) -> Iterator["Step"]:
        yield self
        for step in self.wrapped:
            yield from step.walk()


def build_step(call: Invocation, context: RatingContext, facts: Facts) -> Step:
    return _build(call, WrapperEffects(), context, facts)


def _build(
    call: Invocation, wrappers: WrapperEffects, context: RatingContext, facts: Facts, *, module: bool = False
) -> Step:
    context.check_time()
    if wrappers.depth > MAX_DEPTH or next(wrappers.count) > MAX_WRAPPED:
        reason = f"wrappers hold more than {MAX_WRAPPED} programs, or are nested more than {MAX_DEPTH} deep"
        raise Refusal(Code.TOO_LARGE, reason, hint="run the inner programs directly")
    typed = call.argv[0]
    if isinstance(typed, Unknown):
        reason = f"the program's name `{typed.source}` is computed"
        raise Refusal(Code.UNSUPPORTED_SYNTAX, reason, hint="write the program's name out")
    program, entry = context.catalogue.find(posixpath.basename(typed))
    executable = Executable(agent_writable=True) if module else find_executable(typed, call, facts)
    reading = read_arguments(entry or Entry(), call.argv[1:])
    step = Step(call, program, executable, reading, rate(reading, complete=bool(wrappers.adds_arguments)), wrappers)
    if executable.outside:
        step.files.append(outside_root(typed, facts.root))
    if executable.agent_writable or (wrappers.project_code and entry is None and executable.path is None):
        _as_project_code(step, module=module)
    if _stays_on_loopback(step.rating, call, facts) or _is_local_probe(step):
        step.rating = Rating(Effect.COMPUTE, args=step.rating.args)
    if call.builtin:
        step.rating = Rating(Effect.OBSERVE)
        return step
    cwd = step.directory = _decide_files(step, context, facts)
    if cwd and not (step.untrusted_repo or step.runs) and Flag.OWNERS in (reading.entry.rate or Marks()).flags:
        step.rating = step.rating._replace(denies=("",) if step.rating.effect else ())
    if cwd and Flag.PRIVATE in (reading.entry.rate or Marks()).flags and not facts.is_private(cwd):
        step.rating = step.rating._replace(denies=("",) if step.rating.effect else ())
    for arg in step.rating.args:
        if arg.marks.kind is Kind.SHELL and isinstance(arg.value, str):
            _add_shell(step, arg.value, cwd, context, facts)
    for wrapped in step.reading.wrapped:
        _add_wrapped(step, wrapped, cwd, context, facts)
    return step


def _as_project_code(step: Step, *, module: bool) -> None:
    """The agent can have written this executable, so ignore its catalogue entry unless that runs project code too."""
    rating = step.rating
    if Trait.PROJECT_CODE in rating.traits and rating.effect is not None:
        step.rating = rating._replace(effect=max(rating.effect, Effect.COMPUTE))
        return
    step.shadows_listed = step.reading.entry.is_listed and not module
    step.reading.wrapped.clear()
    step.rating = Rating(Effect.COMPUTE, _PROJECT_CODE, denies=rating.denies)


def _stays_on_loopback(rating: Rating, call: Invocation, facts: Facts) -> bool:
    """Without the network, a client reaches the sandbox's own servers and nothing else."""
    urls = [_LOOPBACK.match(_as_url(arg.value or "")) for arg in rating.args if arg.marks.kind is Kind.URL]
    environment = facts.paths.policy.environment
    ports = {*map(str, environment.listen), *(service.rpartition(":")[2] for service in environment.connect)}
    has_server = facts.has_background_job or call.beside_job
    return bool(urls) and all(url and (has_server or url[1] in ports) for url in urls)


def _as_url(word: Word) -> str:
    """A port that is not known yet, as in `localhost:$port`, counts as one. It is rated again once it is known."""
    return word.prefix + "0" if isinstance(word, Unknown) and word.prefix.endswith(":") else known_text(word)


def _is_local_probe(step: Step) -> bool:
    """`nc -z localhost PORT` sends nothing, and gets no network."""
    if step.program not in ("nc", "ncat", "netcat") or step.executable.agent_writable:
        return False
    words = [word if isinstance(word, str) else "0" for word in step.call.argv[1:]]
    scans = any(word.startswith("-") and "z" in word for word in words)
    return scans and [word for word in words if not _PROBE_WORD.fullmatch(word)] in _PROBED_HOSTS


def _decide_files(step: Step, context: RatingContext, facts: Facts) -> str | None:
    """Returns the directory in which the program works."""
    cwd = step.call.cwd
    for arg in step.rating.args:
        context.check_time()
        kind, word = arg.marks.kind, arg.value
        if kind is Kind.REMOTE and isinstance(word, str):
            step.untrusted_repo |= _is_local_remote(word, cwd, facts)
        if kind is None or kind not in PATHS or word is None or word == "-" or (arg.doubtful and kind is Kind.MAYBE):
            continue
        if kind is Kind.DIRECTORY and Flag.CHAINS not in arg.marks.flags:
            cwd = step.call.cwd
        step.files.append(_decide_operand(step, arg, word, kind, cwd, facts))
        path = absolute(word, cwd)
        if kind is Kind.DIRECTORY:
            cwd = path and facts.resolve(path)
        elif path and (kind is Kind.READ or (kind is Kind.MAYBE and facts.exists(path))):
            step.reads.append(path)
    step.untrusted_repo |= cwd is not None and not _is_own_directory(facts.resolve(cwd), facts)
    return cwd


def _decide_operand(step: Step, arg: Argument, word: Word, kind: Kind, cwd: str | None, facts: Facts) -> Decision:
    if kind in WRITTEN and isinstance(word, Unknown) and step.wrappers.adds_arguments:
        return allow(Effect.EDIT)
    decision = decide_path(word, kind, cwd, facts)
    if decision.code is Code.SECRET_PATH and kind not in WRITTEN and word in step.call.matched:
        # The sandbox masks a secret that a glob meets among other files, unless programs may load it.
        masked = not facts.paths.policy.loadable_secrets.patterns and (step.rating.effect or 0) < Effect.FETCH
        if masked and any(decide_path(other, kind, cwd, facts).allowed for other in step.call.matched):
            return allow(Effect.OBSERVE)
    return decision


def _is_local_remote(remote: str, cwd: str | None, facts: Facts) -> bool:
    """Git looks for a relative path from the top of the repo, which may be any directory above `cwd`."""
    if remote.startswith(("/", ".", "~", "file:")):
        return True
    parts = facts.resolve(cwd).split("/") if cwd else []
    starts = ("/".join(parts[:length]) or "/" for length in range(1, len(parts) + 1))
    paths = (absolute(remote + ending, start) for start in starts for ending in ("", ".git", ".bundle"))
    return any(path and is_beneath(path, facts.root) and facts.exists(facts.resolve(path)) for path in paths)


def _is_own_directory(directory: str, facts: Facts) -> bool:
    relative = directory[len(facts.root) + 1 :]
    return is_beneath(directory, facts.root) and not (relative and facts.paths.is_scratch(relative, directory=True))


def _wrapper_effects(step: Step, *, adds_arguments: bool) -> WrapperEffects:
    return WrapperEffects(
        step.wrappers.depth + 1,
        step.wrappers.count,
        step.wrappers.adds_arguments or (step.program if adds_arguments else ""),
        step.wrappers.project_code or Trait.PROJECT_CODE in step.rating.traits,
        step.runs,
        step.ambiguous,
    )


def _add_wrapped(step: Step, wrapped: Wrapped, cwd: str | None, context: RatingContext, facts: Facts) -> None:
    if wrapped.marks.kind is Kind.MODULE and isinstance(wrapped.argv[0], Unknown) and not step.wrappers.adds_arguments:
        return
    unset = {arg.value: None for arg in step.rating.args if arg.marks.kind is Kind.VARIABLE}
    assigned = {**step.call.assigned, **{str(name): None for name in unset}, **wrapped.assigned}
    call = Invocation(wrapped.argv, cwd, assigned, matched=step.call.matched, beside_job=step.call.beside_job)
    wrappers = _wrapper_effects(step, adds_arguments=Flag.BLIND in wrapped.marks.flags)
    step.wrapped.append(_build(call, wrappers, context, facts, module=wrapped.marks.kind is Kind.MODULE))


def _add_shell(step: Step, text: str, cwd: str | None, context: RatingContext, facts: Facts) -> None:
    wrappers = replace(_wrapper_effects(step, adds_arguments=True), project_code=step.wrappers.project_code)
    context.check_time()
    for part in context.analyze(text, cwd, facts):
        context.check_time()
        if isinstance(part, Invocation):
            call = part._replace(assigned={**step.call.assigned, **part.assigned}, beside_job=step.call.beside_job)
            step.wrapped.append(_build(call, wrappers, context, facts))
        else:
            step.files.append(decide_path(part.path, Kind.WRITE if part.writes else Kind.READ, part.cwd, facts))
