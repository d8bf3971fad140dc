"""Telling the agent when the sandbox is the likely cause of a failure.

Words in the output raise a suspicion, and the machine must bear it out: the port is really open, the file is really
there. So an ordinary failing test gets no note.
"""

import os
import re
import shutil
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from pinfold.data import policy_data
from pinfold.filesystem import read_small
from pinfold.guard.paths import is_beneath
from pinfold.sandbox.cell import CellSpec
from pinfold.sandbox.context import SandboxContext
from pinfold.sandbox.environment.toolchains import server_path
from pinfold.sandbox.in_place.hints import explain_denials
from pinfold.sandbox.own_tmp import OwnTmp
from pinfold.sandbox.places import is_socket

_PATH = re.compile(r"(?<![\w.:/~-])/[\w.+@=-]+(?:/[\w.+@=-]+)*")
_PORT = re.compile(r"""(?:localhost|127\.0\.0\.1|::1)\W{1,8}(?:[\w.:]+\W{1,4})??(?:port[ =])?(\d{2,5})\b(?!\.)""")
_VARIABLE = re.compile(r"\b[A-Z][A-Z0-9_]{2,60}\b")
_MISSING_PROGRAM = re.compile(r"([\w.+-]+)'?: (?:command )?(?:not found|No such file)|or directory: '([\w.+-]+)'")
_LONGEST_LINE, _MOST_PATHS = 1000, 50


def explain_failure(
    output_tail: str, exit_code: int, spec: CellSpec, tier: str, had_network: bool, context: SandboxContext
) -> str | None:
    if exit_code == 0:
        return None
    failure = _Failure([line[:_LONGEST_LINE] for line in output_tail.splitlines()], spec, tier, context)
    causes = (
        failure.missing_login if had_network else failure.no_network,
        failure.unreachable_service,
        failure.hidden_program,
        failure.missing_variable,
        failure.masked_secret,
        failure.secret_stays,
        failure.closed_to_git,
        failure.emulated_tmp,
        failure.closed_path,
        lambda: explain_denials(failure.lines, spec, tier, context),
    )
    return next((note for cause in causes for note in cause()), None)


@dataclass(frozen=True)
class _Failure:
    lines: list[str]
    spec: CellSpec
    tier: str
    context: SandboxContext

    def no_network(self) -> Iterator[str]:
        yield from (_note(name) for name in ("not_downloaded", "not_cached") if self._showing(name))
        if self.tier != "none" and self._showing("no_network"):
            yield _note("no_network")

    def missing_login(self) -> Iterator[str]:
        yield from (_note(name) for name in ("ssh_key", "host_key", "no_login") if self._showing(name))

    def unreachable_service(self) -> Iterator[str]:
        if self.tier == "none" or not self._showing("closed_port"):
            return
        allowed = self.spec.paths.policy.environment.connect
        named = {int(port) for line in self.lines for port in _PORT.findall(line)}
        for port in sorted(_open_among(named)):
            if not any(endpoint.endswith(f":{port}") for endpoint in allowed):
                yield _note("closed_port", service=f"localhost:{port}")
        sockets = [path for path in self._paths("closed_port") if is_socket(path)]
        yield from (_note("closed_port", service=path) for path in sockets if not is_beneath(path, *allowed))
        if not named and not allowed and self._showing("unknown_port"):
            yield _note("unknown_port")

    def hidden_program(self) -> Iterator[str]:
        own = self.context.variables(self.spec.paths.policy)["PATH"]
        for name in {"".join(found) for line in self.lines for found in _MISSING_PROGRAM.findall(line)}:
            if (found := shutil.which(name, path=":".join(server_path()))) and not shutil.which(name, path=own):
                yield _note("hidden_program", program=name, directory=self._short(os.path.dirname(found)))

    def missing_variable(self) -> Iterator[str]:
        names = {name for line in self._showing("missing_variable") for name in _VARIABLE.findall(line)}
        names -= self.context.variables(self.spec.paths.policy).keys()
        for path in self._masked() if names else ():
            text = os.fsdecode(read_small(f"{self.context.root}/{path}"))
            defined = re.findall(r"^(?:export )?(\w+) ?=", text, re.MULTILINE)
            if names.intersection(defined):
                yield _note("masked_secret", path=path)
        yield from (_note("missing_variable", name=name) for name in sorted(names) if name in os.environ)

    def masked_secret(self) -> Iterator[str]:
        moves = self._showing("secret_stays")  # "Invalid cross-device link" says nothing of the content
        complaints = "\n".join(line for line in self._showing("masked_secret") if line not in moves)
        for path in self._masked() if complaints else ():
            if re.search(rf"(?<![\w.]){re.escape(os.path.basename(path))}(?![\w-]|\.\w)", complaints):
                yield _note("masked_secret", path=path)

    def secret_stays(self) -> Iterator[str]:
        complaints = "\n".join(self._showing("secret_stays"))
        named = [name.removeprefix(f"{self.context.root}/") for name in re.findall(r"'([^']+)'", complaints)]
        for path in self._masked() if named else ():
            if is_beneath(path, *named):
                yield _note("secret_stays", path=path)

    def closed_to_git(self) -> Iterator[str]:
        if self._showing("edited_secret"):
            named = {word.strip("'.:") for line in self.lines for word in line.split()}
            edited = [path for path in self._masked() if self.spec.paths.in_head(path) and path.strip(".") in named]
            yield from (_note("edited_secret", path=path) for path in edited)
        for path in (path.removesuffix("/pack") for path in self._paths("borrowed_objects")):
            shown = (self.context.root, *self.context.environment.view(self.spec).read)
            if self.tier != "none" and os.path.isdir(f"{path}/pack") and not is_beneath(path, *shown):
                yield _note("borrowed_objects", path=self._short(path))

    def emulated_tmp(self) -> Iterator[str]:
        own = OwnTmp(self.context, self.spec.paths.policy)
        for path in filter(own.holds, self._paths("emulated_tmp") if self.tier == "landlock" else ()):
            if os.path.lexists(own.on_disk(path)) or any(path in line for line in self._showing("read_only")):
                yield _note("emulated_tmp", path=path, name=path.removeprefix("/tmp"))

    def closed_path(self) -> Iterator[str]:
        if self._showing("global_git"):
            yield _note("global_git")
        if self.tier == "none":
            return
        root, homes = self.context.root, self.context.homes
        view = self.context.environment.view(self.spec)
        if self.spec.background and any(map(self._is_about_the_repo, self._showing("read_only"))):
            yield _note("background")
        for path in self._paths("hidden_path"):
            in_home = is_beneath(path, *view.write[:1])
            owners = homes.owner + path.removeprefix(view.write[0]) if in_home else path
            shown = is_beneath(owners, root, *view.read, *homes.own, "/proc", "/dev") and not is_beneath(
                owners, *view.hide
            )
            if os.path.isfile(owners) and not shown and not (in_home and os.path.lexists(path)):
                yield _note("hidden_path", path=self._short(owners))
        for path in self._paths("read_only"):
            if not is_beneath(path, root, *view.write, "/proc", "/dev") and _owner_could_write(path):
                yield _note("read_only", path=self._short(path))

    def _is_about_the_repo(self, line: str) -> bool:
        """A database or a login may deny a job too. Under Landlock the broker names each write that it refuses."""
        if self.tier == "landlock":
            return False
        sign = "read-only file system|EROFS" if self.tier == "namespaces" else "not permitted|EPERM"
        return bool(re.search(sign, line, re.IGNORECASE)) and (not _PATH.search(line) or self.context.root in line)

    def _showing(self, symptom: str) -> list[str]:
        signs = re.compile("|".join(policy_data("symptoms")[symptom]["signs"]), re.IGNORECASE)
        return [line for line in self.lines if signs.search(line)]

    def _paths(self, symptom: str) -> list[str]:
        found = (os.path.normpath(path.rstrip(".")) for line in self._showing(symptom) for path in _PATH.findall(line))
        return list(dict.fromkeys(found))[-_MOST_PATHS:]

    def _masked(self) -> list[str]:
        paths = self.spec.paths
        masked = self.context.secret_files.masked(paths) if self.tier != "none" else ()
        return [path for path in masked if path.isprintable() and not paths.policy.loadable_secrets.match(path)]

    def _short(self, path: str) -> str:
        home = self.context.homes.owner
        return "~" + path.removeprefix(home) if is_beneath(path, home) else path


def _note(symptom: str, **slots: str) -> str:
    return "sandbox: " + str(policy_data("symptoms")[symptom]["note"]).format(**slots)


def _open_among(ports: set[int]) -> set[int]:
    """Those that something on this machine listens on, as far as that can be told without connecting."""
    if sys.platform != "linux":
        return set()  # there localhost is shared, so a refusal means that nothing listens
    table = ""
    for path in ("/proc/net/tcp", "/proc/net/tcp6"):
        with suppress(OSError), open(path) as file:
            table += file.read()
    listening = {int(port, 16) for port in re.findall(r":([0-9A-F]{4}) [0-9A-F:]+ 0A ", table)}
    return ports & listening if table else ports


def _owner_could_write(path: str) -> bool:
    while not os.path.exists(path):
        path = os.path.dirname(path)
    return os.access(path, os.W_OK)
