"""What each program of a command gets to see outside the repo, and the environment that it starts with."""

import os
import re
import threading
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property

from pinfold.data import policy_data
from pinfold.filesystem import Watched
from pinfold.git.repository import Git
from pinfold.git.shadow import format_settings
from pinfold.guard.decision import Effect
from pinfold.guard.invocation import Grant
from pinfold.guard.paths import PathRules, is_beneath
from pinfold.guard.policy.layers import Policy
from pinfold.launcher.removal import remove_tree
from pinfold.sandbox.cell import CellSpec, Program
from pinfold.sandbox.environment import caches, git_places, masked_in_git
from pinfold.sandbox.environment.base import (
    BaseEnvironment,
    format_templates,
    home_symlinks,
    owner_paths,
    resolved_beneath,
    server_variables,
)
from pinfold.sandbox.environment.git_settings import GitSettings, Settings, as_variables, paths_in, read_git_settings
from pinfold.sandbox.environment.homes import Homes, add_file, add_symlinks
from pinfold.sandbox.environment.logins import GrantExtras, Logins
from pinfold.sandbox.environment.mirrors import mirror_caches
from pinfold.sandbox.environment.network_settings import add_network, pnpm_wrapper
from pinfold.sandbox.places import is_socket, outermost
from pinfold.sandbox.route import Proxied
from pinfold.sandbox.view import View

_OWNERS_GIT = ".gitconfig-owner"

_CLONES = re.compile(r"(-[Cc]\0[^\0]*\0)*clone\0")
_GIT_PAIRS = ("GIT_CONFIG_KEY_", "GIT_CONFIG_VALUE_")


@dataclass(frozen=True)
class _ViewBuilder:
    """Builds the plain view, and that of a program with the network or a credential."""

    root: str
    homes: Homes
    base: BaseEnvironment
    git: GitSettings
    hooks: git_places.Hooks
    borrowed: tuple[str, ...]

    def plain(self, home: str) -> View:
        homes, settings = self.homes, self.git.for_everyone(self.homes)
        add_symlinks(home, self.base.symlinks)
        named = self._trusted_paths([*paths_in(settings), *self.git.harmless, *self.borrowed])
        shown, hide = outermost([*self.base.read, *named, *self.hooks.read]), (*self.base.hide, *self.hooks.hide)
        env = {
            **_home_variables(home, homes.temp),
            **caches.offline_variables(self.root, homes, home, homes.temp),
            # As the system's file, it lies beneath the repo's settings and those that a test suite makes for itself.
            "GIT_CONFIG_SYSTEM": homes.setting("gitconfig", format_settings(settings)),
            **forced_git_config([]),
        }
        if home != homes.lasting:
            env["PYTHONPYCACHEPREFIX"] = f"{home}/.cache/pycache"
        read = (*shown, homes.settings, homes.downloads)
        return View(read, hide, (home, homes.temp), homes.temp, self.base.sockets, env)

    def granted(self, home: str, grant: Grant, extras: GrantExtras, *, shares_temp: bool) -> View:
        """Nothing that a plain program can write is in its home, its caches or its TMPDIR."""
        homes, temp = self.homes, f"{home}/tmp"
        os.mkdir(temp, 0o700)
        granted, settings = self._trusted_paths(grant.read), [*self.git.for_everyone(homes), *extras.git]
        for name, text in {**extras.files, _OWNERS_GIT: format_settings(settings)}.items():
            if text and not is_beneath(f"{homes.owner}/{name}", *granted):
                add_file(home, name, text)
        add_symlinks(home, home_symlinks([*granted, *extras.read], homes) | self.base.symlinks)
        env = {
            **_home_variables(home, temp),
            **(
                caches.online_variables(homes, home, temp)
                if grant.network
                else caches.offline_variables(self.root, homes, home, temp)
            ),
            "GIT_CONFIG_SYSTEM": f"{home}/{_OWNERS_GIT}",
            **forced_git_config(extras.forced_git_config),
            **extras.env,
            **server_variables(grant.env),
        }
        more = [*extras.read, *granted, *self._trusted_paths([*extras.named, *paths_in(settings)])]
        more += [*self.hooks.read, *self._trusted_paths(self.borrowed)]
        opened = [os.path.realpath(path) for path in granted]
        hide = {path for path in (*self.base.hide, *self.hooks.hide) if not is_beneath(path, *opened)}
        downloads, shown_temp = [homes.downloads], homes.temp if shares_temp else temp
        return View(
            read=(*outermost([*self.base.read, *more]), homes.settings, *([] if grant.network else downloads)),
            hide=tuple(sorted(hide.union(resolved_beneath(homes.own, map(os.path.realpath, more))))),
            write=(home, shown_temp, *(downloads if grant.network else [])),
            temp=shown_temp,
            sockets=(*self.base.sockets, *extras.sockets, *filter(is_socket, granted)),
            env=env,
        )

    def trusted_path(self, path: str) -> str:
        """Without the directories in which the agent could have put an `ssh` or a credential helper of its own."""
        directories = [
            directory
            for directory in self._trusted_paths(path.split(":"))
            if is_beneath(directory, *self.base.nameable)
        ]
        return ":".join(directories) or "/usr/bin:/bin"

    def _trusted_paths(self, paths: list[str] | tuple[str, ...]) -> list[str]:
        return owner_paths(paths, self.root, self.homes)


def forced_git_config(more: Settings) -> dict[str, str]:
    return as_variables([*policy_data("logins")["git"]["forced"].items(), *more])


def _home_variables(home: str, temp: str) -> dict[str, str]:
    templates = policy_data("toolchains")["variables"]["always"]
    return format_templates({name: text for name, text in templates.items() if "{" in text}, home=home, temp=temp)


@dataclass
class _Command:
    """What the programs of one command share."""

    views: _ViewBuilder
    plain: View
    fresh_homes: list[str]
    fetchers: set[str] = field(default_factory=set)
    """The programs that have had the network."""


class EnvironmentBuilder:
    def __init__(
        self,
        root: str,
        homes: Homes,
        git: Git,
        masked: Callable[[PathRules], tuple[str, ...]],
        base: Callable[[Policy], BaseEnvironment],
    ) -> None:
        self._root, self._homes, self._git, self._masked, self._base = root, homes, git, masked, base
        self._hooks: Watched[git_places.Hooks] = Watched(lambda hooks: hooks.sources)
        self._settings: Watched[GitSettings] = Watched(lambda settings: settings.files)
        self._plain: Watched[View] = Watched(lambda _: caches.watched(root, homes))
        self._commands: dict[int, _Command] = {}
        self._lock, self._mirroring = threading.Lock(), threading.Lock()
        self._logins = Logins(root, homes, self.git_settings)

    def view(self, spec: CellSpec, program: Program | None = None, *, may_write_git: bool = True) -> View:
        """Equal for all programs of a cell that have no grant. One that has gets a new home with each call.

        `may_write_git` is false where the tier lets other programs of the cell write git's data, but not this one.
        """
        command = self._command(spec)
        if program is None:
            return command.plain
        extras, name, writes_git = GrantExtras(), os.path.basename(program.path), spec.writes_git and may_write_git
        # Signing hands over no credential, so commit hooks keep their home and PATH.
        grant = program.grant._replace(logins=tuple(login for login in program.grant.logins if login != "signing"))
        if grant != program.grant and self._logins.signs():
            self._logins.add_signing(extras)
        if proxied := program.proxied:
            grant = grant._replace(network=True)
        if grant.network or grant.has_credentials:
            # Git would run the hooks of a repo that a command planted in the shared temp directory, even on a push.
            needs_private_temp = name == "git" and bool(grant.logins) and not _CLONES.match("\0".join(program.argv[1:]))
            view = self._granted(
                command, grant, extras, proxied, shares_temp=not needs_private_temp, writes_git=writes_git
            )
            command.fetchers |= {name} if grant.network else set()
            if grant.network and "pnpm" in map(os.path.basename, program.argv[:4]):
                view = replace(view, wrapper=pnpm_wrapper(self._homes))
        else:
            view = self._without_grant(command, name, extras)
            if spec.writes_git and not writes_git:
                view = self._without_writing_git(view, command.views.git, self._git)
            if name == "git":
                view = self._for_git(view, spec.paths, program, writes_git=writes_git)
            else:
                view = self._with_mirrors(view, spec, program)
        env = _merged_environment(view, program, command.views, grant.has_credentials)
        if proxied:
            env |= proxied.variables(view.write[0], replace(view, env=env).environment(program.env))
        return replace(view, env=env)

    def close(self) -> None:
        self._logins.close()

    def git_settings(self) -> GitSettings:
        return self._settings.get(None, lambda: read_git_settings(self._git))

    @cached_property
    def _borrowed(self) -> tuple[str, ...]:
        """Read once, before any command has run, so that none can name another repo's objects."""
        directories = self._git.directories
        return tuple(git_places.borrowed_objects(f"{directories[1]}/objects")) if directories else ()

    def _with_mirrors(self, view: View, spec: CellSpec, program: Program) -> View:
        if program.effect is Effect.OBSERVE:
            return view
        with self._mirroring:
            variables = mirror_caches(self._root, self._homes, view.write[0], view.temp, program.argv)
        if spec.ceiling < Effect.EDIT and os.path.exists(f"{self._root}/.venv"):
            # It may not change .venv, as `uv run` would after any edit of pyproject.toml.
            variables["UV_NO_SYNC"] = "1"
        if store := variables.get("pnpm_config_store_dir"):
            view = replace(view, wrapper=pnpm_wrapper(self._homes, store))
        return replace(view, env={**view.env, **variables})

    def _for_git(self, view: View, paths: PathRules, program: Program, *, writes_git: bool) -> View:
        if "worktree" in program.argv:
            others = owner_paths(git_places.other_worktrees(self._git), self._root, self._homes)
            view = replace(view, read=outermost([*view.read, *others]))
        git, prefix = self._git, ""
        if member := _member_of(program, self._root, paths.policy):
            git, prefix = Git(f"{self._root}/{member}"), f"{member}/"
            view = view if writes_git else self._without_writing_git(view, self.git_settings(), git)
        if not masked_in_git.looks_at_files(program):
            return view
        inside = (path.removeprefix(prefix) for path in self._masked(paths) if path.startswith(prefix))
        if masked := [path for path in inside if member or paths.in_head(path)]:
            view = replace(view, wrapper=masked_in_git.wrapper_for(program, git, masked))
        return view

    def _without_writing_git(self, view: View, settings: GitSettings, git: Git) -> View:
        homes = self._homes
        moved, variables = git_places.lfs_elsewhere(git, settings, homes, homes.temp)
        if not moved:
            return view
        file = homes.setting("gitconfig", format_settings([*settings.for_everyone(homes), *moved]))
        return replace(view, env={**view.env, "GIT_CONFIG_SYSTEM": file, **variables})

    def _command(self, spec: CellSpec) -> _Command:
        with self._lock:
            if id(spec) not in self._commands:
                homes = self._homes
                homes.prepare()
                settings, paths = self.git_settings(), spec.paths
                hooks = self._hooks.get(
                    (settings, paths.policy.digest), lambda: git_places.find_hooks(self._git, settings, homes, paths)
                )
                base = self._base(paths.policy)
                views = _ViewBuilder(self._root, homes, base, settings, hooks, self._borrowed)
                fresh = [homes.fresh()] if spec.fresh_home else []
                plain = views.plain(fresh[0]) if fresh else self._plain.get(views, lambda: views.plain(homes.lasting))
                plain = plain if spec.writes_git else self._without_writing_git(plain, settings, self._git)
                self._commands[id(spec)] = _Command(
                    views, replace(plain, sockets=()) if spec.read_only else plain, fresh
                )
                weakref.finalize(spec, self._forget, id(spec)).atexit = False
            return self._commands[id(spec)]

    def _forget(self, key: int) -> None:
        for home in self._commands.pop(key).fresh_homes:
            threading.Thread(target=remove_tree, args=(home,), name="fresh home", daemon=True).start()

    def _without_grant(self, command: _Command, name: str, extras: GrantExtras) -> View:
        view, env = command.plain, dict(command.plain.env)
        if command.fetchers:
            just_fetched = "cargo" in command.fetchers
            env |= caches.offline_variables(
                self._root, self._homes, view.write[0], view.temp, just_fetched=just_fetched
            )
        if name == "git":
            # Earlier commands can have left a ~/.gitconfig. A project's own tests may still use theirs.
            env["GIT_CONFIG_GLOBAL"] = os.devnull
        if not extras.sockets:
            return replace(view, env=env)
        read, sockets = outermost([*view.read, *extras.read]), (*view.sockets, *extras.sockets)
        return replace(view, read=read, sockets=sockets, env=env | forced_git_config(extras.forced_git_config))

    def _granted(
        self,
        command: _Command,
        grant: Grant,
        extras: GrantExtras,
        proxied: Proxied | None,
        *,
        shares_temp: bool,
        writes_git: bool,
    ) -> View:
        if grant.network:
            add_network(extras, self._homes, command.views.git, has_login=bool(grant.logins) and not proxied)
        if "git" in grant.logins:
            self._logins.add_git(extras, proxied=bool(proxied))
        if "gh" in grant.logins:
            self._logins.add_gh(extras)
        command.fresh_homes.append(home := self._homes.fresh())
        if not (writes_git or grant.logins):  # a push must upload from the real store
            moved, variables = git_places.lfs_elsewhere(self._git, command.views.git, self._homes, home)
            extras.git += moved
            extras.env |= variables
        if proxied:
            proxied.adapt(extras, home, self._logins if "git" in grant.logins else None)
        return command.views.granted(home, grant, extras, shares_temp=shares_temp)


def _member_of(git: Program, root: str, policy: Policy) -> str | None:
    """In a folder of repos, the one that this git works in."""
    directory = masked_in_git.subcommand_of(git)[1]
    return (
        policy.members.member_at(directory[len(root) + 1 :]) if policy.members and is_beneath(directory, root) else None
    )


def _merged_environment(
    view: View, program: Program, views: _ViewBuilder, has_credentials: bool
) -> dict[str, str | None]:
    """What the policy or the command has set stays, but nothing may redirect a program that holds a credential."""
    starting = views.base.variables
    env = {name: value for name, value in view.env.items() if program.env.get(name) == starting.get(name)}
    if has_credentials:
        fixed = {name: value for name, value in view.env.items() if name.startswith(("HOME", "TMPDIR", "GIT_CONFIG_"))}
        return env | fixed | {"PATH": views.trusted_path(program.env.get("PATH", ""))}
    if "GIT_CONFIG_COUNT" not in env:
        return {name: value for name, value in env.items() if not name.startswith(_GIT_PAIRS)}
    return env
