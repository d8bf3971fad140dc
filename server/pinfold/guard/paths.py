"""Decisions on paths that are already resolved: relative to the root, with no symlinks left in them."""

import posixpath
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property

from pinfold.guard.decision import Code, Decision, Effect, allow, deny
from pinfold.guard.globs import PathSet, fold, names_singled_out
from pinfold.guard.policy.layers import NOTHING, Layer, Policy

_GIT_DIRECTORY = re.compile(r"(?:^|/)(?:\.git|git~1)(?:/|\Z)")


@dataclass(frozen=True)
class PathRules:
    policy: Policy
    in_head: Callable[[str], bool]
    """Whether HEAD holds this file, or a file beneath this directory."""

    def scratch_top(self, path: str, *, directory: bool = False) -> str | None:
        """The outermost scratch directory that holds `path`, or `path` itself, if it is scratch."""
        if not self.policy.scratch.match(path, directory=directory) or path.partition("/")[0] == ".git":
            return None
        parts = path.split("/")
        was_in = False
        for depth in range(1, len(parts) + 1):
            top = "/".join(parts[:depth])
            is_directory = directory or depth < len(parts)
            # Beneath a `build/` that HEAD holds, a name is scratch only if it is so in its own right.
            if self.policy.scratch.match(parts[depth - 1] if was_in else top, directory=is_directory):
                if not self.in_head(top):
                    return top
                was_in = True
        return None

    def is_scratch(self, path: str, *, directory: bool = False) -> bool:
        return self.scratch_top(path, directory=directory) is not None

    def secret_rule(self, path: str, *, directory: bool = False) -> str | None:
        """The rule that makes `path` a secret, if one does."""
        if self.policy.hidden.match(path, directory=directory):
            return "the state folder is Pinfold's own"
        for layer in self.policy.layers:
            pattern = layer.secrets.match(path, directory=directory)
            if pattern and (not self.is_scratch(path, directory=directory) or self._owner_named(path, directory)):
                return layer.cite(f"paths.secrets `{pattern}`")
        return None

    def protect_rule(self, path: str, *, directory: bool = False) -> str | None:
        """The rule that protects `path`, if one does."""
        if _GIT_DIRECTORY.search(fold(path)):
            return "only git commands change git's own data"
        if self.policy.sealed.match(path, directory=directory):
            return "the policy and the running server are never written"
        for layer in self.policy.layers:
            if pattern := layer.protect.match(path, directory=directory):
                return layer.cite(f"paths.protect `{pattern}`")
        return None

    def decide_read(self, path: str, *, directory: bool = False) -> Decision:
        if rule := self.secret_rule(path, directory=directory):
            hint = "work without its content, or ask the owner for what you need"
            return deny(Effect.OBSERVE, Code.SECRET_PATH, f"`{path}` is a secret", rule, hint)
        return allow(Effect.OBSERVE)

    def decide_write(self, path: str, *, directory: bool = False) -> Decision:
        """Whether the path may be written; the level of the call is decided apart."""
        if rule := self.secret_rule(path, directory=directory):
            hint = "tell the owner what it should hold"
            return deny(Effect.EDIT, Code.SECRET_PATH, f"`{path}` is a secret", rule, hint)
        if rule := self.protect_rule(path, directory=directory):
            hint = "tell the owner what change you need there"
            return deny(Effect.EDIT, Code.PROTECTED_PATH, f"`{path}` is protected", rule, hint)
        for layer in self.policy.layers:
            if not _in_scope(layer, path, directory):
                reason = f"`{path}` is outside the write scope"
                return deny(Effect.EDIT, Code.OUTSIDE_SCOPE, reason, layer.cite("paths.write"), self.scope_hint())
        return allow(Effect.EDIT)

    @cached_property
    def singles_out(self) -> Callable[[str], bool]:
        """A test for the file names that a rule above may depend on. All others in a directory are decided alike."""
        policy = self.policy
        sets = [PathSet([".git", "git~1"], folded=True), policy.hidden, policy.sealed, *policy.owner_secrets]
        sets += [it for layer in policy.layers for it in (layer.secrets, layer.protect, layer.write) if it is not None]
        # Whether `build/*` makes a file scratch depends on whether HEAD holds that very file.
        return names_singled_out(sets, by_wildcard=[policy.scratch])

    def describe_scope(self) -> str:
        scopes = [layer.write.patterns for layer in self.policy.layers if layer.write is not None]
        narrow = list(dict.fromkeys(", ".join(patterns) for patterns in scopes if patterns != ("**",)))
        if "" in narrow:
            return "nothing"
        return ", where that also lies in ".join(reversed(narrow)) or "the whole repo"

    def scope_hint(self) -> str:
        return f"you may write to {self.describe_scope()}"

    def _owner_named(self, path: str, directory: bool) -> bool:
        return any(secrets.match(path, directory=directory) for secrets in self.policy.owner_secrets)


class ScratchTops:
    """`PathRules.scratch_top` for one change set. A build's thousands of files share few directories."""

    def __init__(self, paths: PathRules) -> None:
        self._paths = paths
        self._known: dict[str, str | None] = {"": None}

    def of(self, path: str, *, directory: bool = False) -> str | None:
        return self.above(path) or self._paths.scratch_top(path, directory=directory)

    def above(self, path: str) -> str | None:
        """The scratch directory that holds `path`. None also where a `!` pattern makes each path a case of its own."""
        if (parent := path.rpartition("/")[0]) not in self._known:
            top = self._known.get(parent.rpartition("/")[0])
            if not (top or self._paths.policy.scratch.has_exceptions):
                top = self._paths.scratch_top(parent, directory=True)
            self._known[parent] = top
        return self._known[parent]


def lifted(paths: PathRules) -> PathRules:
    """Without the write scope and `paths.protect`. Secrets, policy files and git's data stay as closed as they were."""
    layers = tuple(layer._replace(write=None, protect=NOTHING) for layer in paths.policy.layers)
    return replace(paths, policy=replace(paths.policy, layers=layers))


def _in_scope(layer: Layer, path: str, directory: bool) -> bool:
    if layer.write is None:
        return True
    return layer.write.may_hold(path) if directory else layer.write.match(path) is not None


def outside_root(path: str, root: str, effect: Effect = Effect.OBSERVE) -> Decision:
    hint = f"use a path inside {root}"
    return deny(effect, Code.OUTSIDE_ROOT, f"`{path}` is outside the repo", "the root contains every call", hint)


def is_beneath(path: str, *directories: str) -> bool:
    """Whether `path` is one of `directories`, or lies beneath one. By their text alone: resolve them first."""
    path += "/"
    for directory in directories:  # noqa: SIM110 (a generator takes twice as long, and every call runs this often)
        if path.startswith(directory.rstrip("/") + "/"):
            return True
    return False


def find_on_path(name: str, search_path: str, cwd: str, is_program: Callable[[str], bool]) -> str | None:
    """The first program of this name, as `execvp` would spell it. `is_program` gets paths joined to `cwd`."""
    for entry in [""] if "/" in name else search_path.split(":"):
        path = f"{entry}/{name}" if entry and not entry.endswith("/") else entry + name
        if is_program(path if path.startswith("/") else posixpath.join(cwd, path)):
            return path
    return None


def beyond_scratch(written: Iterable[str], paths: PathRules) -> list[str]:
    """The paths that an undo needs the right to write. Any command may write scratch, whatever the scope."""
    scratch = ScratchTops(paths)
    return [it for it in written if not scratch.of(it) or paths.protect_rule(it) or paths.secret_rule(it)]
