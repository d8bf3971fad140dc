"""What all programs share under one policy: the directories that they can read, and the starting environment."""

import os
from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import NamedTuple

from pinfold.data import policy_data
from pinfold.guard.paths import is_beneath
from pinfold.guard.policy.schema import Environment
from pinfold.sandbox.environment.homes import Homes
from pinfold.sandbox.environment.toolchains import Toolchains, find_toolchains, server_path
from pinfold.sandbox.places import existing, expand, follow, outermost

_SOURCES = (".venv/bin/python", "venv/bin/python", ".venv/bin", ".nvmrc", ".node-version")
_OWNERS_SOURCES = (
    "~",
    "~/.local/share",
    "~/.cache",
    "~/.cache/uv",
    "~/.cache/pnpm",
    "~/.m2",
    "~/.cargo",
    "~/.cargo/config.toml",
)


class BaseEnvironment(NamedTuple):
    toolchains: dict[str, str]
    """Where each toolchain was found, by name."""
    read: tuple[str, ...]
    hide: tuple[str, ...]
    nameable: tuple[str, ...]
    """The resolved paths that a command may name as operands."""
    symlinks: dict[str, str]
    """Symlinks for a private home, so that `~/sdk` leads where the owner expects."""
    sockets: tuple[str, ...]
    variables: dict[str, str]
    policy_variables: dict[str, str]
    """From `environment.pass` and `environment.set`."""
    sources: tuple[str, ...]
    """The paths whose change can change all this."""


def find_base_environment(root: str, homes: Homes, environment: Environment) -> BaseEnvironment:
    data = policy_data("toolchains")
    virtualenv = next((f"{root}/{name}" for name in (".venv", "venv") if os.path.isdir(f"{root}/{name}/bin")), "")
    toolchains = find_toolchains(root, homes, virtualenv or f"{root}/.venv")
    first = [os.path.normpath(os.path.join(root, os.path.expanduser(directory))) for directory in environment.path]
    named = owner_paths([*environment.read, *first], root, homes)
    shown = outermost([*toolchains.shown, *named])
    nameable = tuple({*shown, *map(os.path.realpath, shown)})
    own = [*first, f"{virtualenv or f'{root}/.venv'}/bin", f"{root}/node_modules/.bin"]
    variables = {
        "LANG": "C.UTF-8" if os.uname().sysname == "Linux" else "en_US.UTF-8",
        **server_variables(data["variables"]["pass"]),
        **toolchains.variables,
        **format_templates(data["variables"]["always"], home=homes.lasting, temp=homes.temp),
        **({"VIRTUAL_ENV": virtualenv} if virtualenv else {}),
        "PATH": ":".join(dict.fromkeys(own + _search_path(toolchains, (root, *nameable), homes.owner))),
    }
    services = [endpoint for endpoint in environment.connect if endpoint.startswith(("/", "~"))]
    absent = [path for path in (*environment.read, *first, *services) if not os.path.exists(expand(path))]
    hidden = [path for path in toolchains.hidden if path not in named]
    linked = [*toolchains.path, *map(os.path.dirname, toolchains.last)]
    return BaseEnvironment(
        toolchains=toolchains.directories,
        read=outermost([*shown, *existing(data["system"]["settings"])]),
        hide=resolved_beneath([*hidden, *homes.own], nameable),
        nameable=nameable,
        symlinks=home_symlinks([*named, *linked, *(path for path in shown if os.path.isfile(path))], homes),
        sockets=tuple(owner_paths(services, root, homes)),
        variables=variables,
        policy_variables=server_variables(environment.passed) | environment.set,
        sources=(*(f"{root}/{name}" for name in _SOURCES), *map(expand, (*_OWNERS_SOURCES, *absent))),
    )


def _search_path(toolchains: Toolchains, visible: tuple[str, ...], home: str) -> list[str]:
    inherited = server_path()
    system = existing(policy_data("toolchains")["system"]["path"])
    # A desktop app's PATH lacks what the owner's shell puts first; a terminal's is in the order that they chose.
    from_terminal = any(is_beneath(directory, home) for directory in inherited)
    chosen = inherited if from_terminal else [directory for directory in inherited if directory not in system]
    directories = (*chosen, *toolchains.path, *system, *toolchains.last)
    return [
        directory
        for directory in directories
        if is_beneath(os.path.realpath(directory), *visible) and is_beneath(directory, *visible)
    ]


def owner_paths(paths: Iterable[str], root: str, homes: Homes) -> list[str]:
    """Those of a policy's paths that exist outside the repo, and that no command can redirect."""
    expanded = (os.path.normpath(os.path.expanduser(path)) for path in paths)
    followed = ((path, *follow(path)) for path in expanded if os.path.isabs(path) and os.path.exists(path))
    closed = (root, *homes.own)
    return [path for path, end, symlinks in followed if not any(is_beneath(step, *closed) for step in (end, *symlinks))]


def resolved_beneath(paths: Iterable[str], shown: Iterable[str]) -> tuple[str, ...]:
    directories = list(shown)
    return tuple(sorted({path for path in map(os.path.realpath, paths) if is_beneath(path, *directories)}))


def home_symlinks(paths: Iterable[str], homes: Homes) -> dict[str, str]:
    inside = (path for path in sorted(paths) if path.startswith(homes.owner + "/"))
    return {path.removeprefix(homes.owner + "/"): path for path in inside}


def server_variables(patterns: Iterable[str]) -> dict[str, str]:
    wanted = list(patterns)
    return {name: value for name, value in os.environ.items() if any(fnmatchcase(name, one) for one in wanted)}


def format_templates(templates: dict[str, str], **directories: str) -> dict[str, str]:
    return {name: template.format(**directories) for name, template in templates.items()}
