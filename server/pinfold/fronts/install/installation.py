"""Pinfold's place in one client's config: adding it, removing it and looking at it."""

import os
import shlex
from collections.abc import Container, Iterator, Sequence
from contextlib import contextmanager, suppress
from enum import StrEnum
from itertools import pairwise
from pathlib import Path
from typing import Any

from pinfold.fronts.install import effective, hooks
from pinfold.fronts.install.clients import CLIENTS, Setting, main_checkout
from pinfold.fronts.install.config_file import ConfigFile
from pinfold.fronts.install.documents import MISSING, dotted
from pinfold.fronts.install.edits import Edit
from pinfold.fronts.install.entries import argv_of, claude_state, codex_hooks, server_of
from pinfold.fronts.install.server import NAME, Server
from pinfold.guard.decision import Code, Refusal
from pinfold.guard.paths import is_beneath
from pinfold.guard.root import find_top_level
from pinfold.store.directories import StateDirectories


class Mode(StrEnum):
    """What becomes of the client's own tools. Each is a flag of `install`."""

    EXCLUSIVE = "exclusive"
    HOOKS = "hooks"


class Installation:
    """Every edit is worked out before `save` writes the first, so a file that can't be read stops them all."""

    def __init__(self, kind: str, root: str, name: str = NAME) -> None:
        self.client = CLIENTS[kind](Path(root), name)
        self._kind, self._root = kind, root
        self._owner = f"{name} {root}" if is_beneath(str(self.client.file), root) else name
        self._state = StateDirectories.of(root).top
        self._edits: dict[Path, Edit] = {}

    def entry(self) -> Any:
        """The server's entry as it stands, or MISSING."""
        with self._editing(self.client.file) as edit:
            return edit.value(self.client.keys)

    def files(self) -> set[Path]:
        """All that `add` may write."""
        settings = [*self.client.needs, *self.client.exclusive, *self._hooks(Server.installed(), ())]
        return {self.client.file, *(setting.file for setting in (*settings, *self._for_worktrees({})))}

    def edited(self) -> list[Path]:
        """Those that hold something of Pinfold's."""
        settings = [*self.client.needs, *self.client.exclusive, *self._placed()]
        return [self.client.file, *(setting.file for setting in settings if self._holds(setting))]

    def standing(self) -> tuple[Mode | None, list[str]]:
        """The mode that was installed, and each reason why it does not hold here."""
        for mode in (Mode.HOOKS, Mode.EXCLUSIVE):
            wanted = [setting for setting in self._of_mode(mode, ()) if not setting.is_spare]
            held = [setting for setting in wanted if self._holds(setting)]
            # An older `--exclusive` for Codex has all but the hook.
            is_older = self._kind == "codex" and mode is Mode.EXCLUSIVE and len(held) == len(wanted) - 1
            is_stale = mode is Mode.HOOKS and any(self._is_stale_hook(it) for it in self._placed())
            if is_older or is_stale or any(not setting.keep_if_preexisting for setting in held):
                return mode, self._gaps(mode, [*wanted, *self._trust(wanted)])
        return None, []

    def add(self, server: Server, mode: Mode | None, secrets: Sequence[str] = ()) -> list[str]:
        """Returns what an earlier entry had beyond Pinfold's own settings. That is kept, and so is its mode."""
        client, earlier, mode = self.client, self.entry(), mode or self.standing()[0]
        given = [*server.flags, *(["--hooks", self._kind] if mode is Mode.HOOKS and self._calls_server else [])]
        kept = _without(server_of(earlier).flags, {"--hooks", *given[::2]})
        usual = dict([*client.flags, *([("--root", client.root)] if client.root else [])])
        named = {flag.partition("=")[0] for flag in kept}
        flags = [*(word for pair in usual.items() if pair[0] not in named for word in pair), *kept, *given]
        wanted = client.form(server._replace(argv=(*server.argv[: len(server.argv) - len(server.flags)], *flags)))
        earlier_hooks = self._of_mode(Mode.HOOKS, ())
        with self._editing(client.file) as edit:
            if earlier is MISSING:
                edit.put(client.keys, wanted)
            for key, value in wanted.items():
                found = edit.value((*client.keys, key))
                if found is MISSING or (key in ("command", "args") and found != value):
                    edit.put((*client.keys, key), value)
        settings = [*client.needs, *self._for_worktrees(self.entry()), *self._of_mode(mode, secrets)]
        self._retract(earlier_hooks if mode else [], keep=[*settings, *self._trust(settings)], modes=bool(mode))
        self._place(settings)
        self._place(self._trust(settings))
        own_flags = _without(kept, {flag for flag, value in usual.items() if _values(kept, flag) == [value]})
        own_keys = [key for key, value in self.entry().items() if wanted.get(key) != value]
        return [shlex.join(own_flags), *own_keys] if own_flags else own_keys

    def remove(self) -> None:
        self._retract(self._of_mode(Mode.HOOKS, ()), keep=[], modes=True)
        for setting in reversed(self.client.needs):
            with self._editing(setting.file) as edit:
                edit.revert(setting)
        for entry in (*self._for_worktrees({}), Setting(self.client.file, self.client.keys, None)):
            with self._editing(entry.file) as edit:
                if edit.value(entry.keys) is not MISSING:
                    edit.delete(entry.keys)

    def save(self) -> list[tuple[Path, Path | None]]:
        """Returns each file that changed, with its backup."""
        changed = []
        for path in list(self._edits):
            with self._editing(path) as edit:
                if edit.file.after != edit.file.before:
                    _check_writable(path)
                    changed.append(path)
        saved = []
        for path in changed:
            with self._editing(path) as edit:
                self._state.mkdir(mode=0o700, parents=True, exist_ok=True)
                saved.append((path, edit.save()))
        return saved

    @property
    def _calls_server(self) -> bool:
        return self._kind in hooks.CALL_THE_SERVER

    def _of_mode(self, mode: Mode | None, secrets: Sequence[str]) -> list[Setting]:
        if mode is Mode.HOOKS:
            return self._hooks(server_of(self.entry()), secrets)
        return list(self.client.exclusive) if mode else []

    def _hooks(self, server: Server, secrets: Sequence[str]) -> list[Setting]:
        if self._kind not in hooks.HOOKS or "serve" not in server.argv:
            return []
        return hooks.settings(self._kind, Path(self._root), self.client, server, secrets)

    def _is_stale_hook(self, placed: Setting) -> bool:
        """It was written for other flags than the entry has now."""
        is_hook = placed.keys[:1] == ("hooks",) and placed.is_list_item
        return (
            (is_hook or placed.file.suffix == ".js")
            and self._holds(placed)
            and not _among(placed, self.client.exclusive)
        )

    def _for_worktrees(self, entry: dict[str, Any]) -> list[Setting]:
        """In a linked worktree Claude Code takes the main checkout's settings, but finds no `.mcp.json`.

        Its own list of a repo's servers holds in every worktree. An entry there wins, so it borrows that file's flags.
        """
        root, server = Path(self._root), server_of(entry)
        if self._kind != "claude-code" or not (root / ".git").is_dir():
            return []
        args = [*server.argv[1 : len(server.argv) - len(server.flags)], "--like-entry", self.client.name]
        keys = ("projects", self._root, "mcpServers", self.client.name)
        setting = Setting(claude_state(), keys, entry | {"args": args})
        with self._editing(setting.file) as edit:
            found = edit.value(keys)
        return [setting] if found is MISSING or "--like-entry" in argv_of(found) else []

    def _trust(self, settings: Sequence[Setting]) -> list[Setting]:
        """Codex names a hook by its place in the list."""
        found = []
        for hook in (it for it in settings if it.file == codex_hooks() and self._holds(it)):
            with self._editing(hook.file) as edit:
                found.append(hooks.codex_trust(hook, edit.value(hook.keys).index(hook.value)))
        return found

    def _gaps(self, mode: Mode, wanted: Sequence[Setting]) -> list[str]:
        lacking = [
            f"{self._kind} does not trust the hook"
            if "trusted_hash" in it.keys
            else f"{it.file} lacks `{dotted(it.keys) or 'its text'}`"
            for it in wanted
            if not self._holds(it)
        ]
        if mode is Mode.HOOKS and self._calls_server and "--hooks" not in server_of(self.entry()).flags:
            lacking.append("the server's entry lacks `--hooks`")
        again = [f"{', '.join(dict.fromkeys(lacking))}; run `pinfold install {self._kind} --{mode}`"] if lacking else []
        return [*again, *effective.gaps(self._kind, Path(self._root), self.client, wanted)]

    def _place(self, settings: Sequence[Setting]) -> None:
        for setting in settings:
            with self._editing(setting.file) as edit:
                edit.add(setting, None if setting in self.client.needs else self._owner)

    def _placed(self) -> list[Setting]:
        found = []
        for file in sorted(self.files()):
            with self._editing(file) as edit:
                found += edit.placed(self._owner)
        return found

    def _retract(self, earlier_hooks: Sequence[Setting], keep: Sequence[Setting], modes: bool) -> None:
        """Take out what earlier runs put in. Without a record, that is what nobody else would have written."""
        unrecorded = [*self.client.exclusive, *(it for it in earlier_hooks if not it.keep_if_preexisting)] * modes
        for setting in reversed([*unrecorded, *self._trust(unrecorded), *self._placed()]):
            if not _among(setting, keep):
                with self._editing(setting.file) as edit:
                    edit.revert(setting)

    def _holds(self, setting: Setting) -> bool:
        with self._editing(setting.file) as edit:
            return edit.holds(setting)

    @contextmanager
    def _editing(self, path: Path) -> Iterator[Edit]:
        # A symlink in the repo could aim this unsandboxed write at any file of the owner's.
        if is_beneath(str(path), self._root) and not is_beneath(os.path.realpath(path), self._root):
            hint = "remove the link, or add what `--print` shows yourself"
            raise Refusal(Code.OUTSIDE_ROOT, f"`{path}` was left alone: a link takes it out of the repo", hint=hint)
        try:
            if path not in self._edits:
                self._edits[path] = Edit(path, self._state / "clients")
            yield self._edits[path]
        except (ValueError, OSError) as error:
            hint = "mend that and run this again, or add what `--print` shows yourself"
            raise Refusal(Code.IO_ERROR, f"`{path}` was left alone: {error}", hint=hint) from None


def server_names(kind: str, root: str) -> dict[str, str]:
    """Each entry in a client's config that starts Pinfold, with its program."""
    names = {NAME: ""}
    for place in dict.fromkeys((main_checkout(Path(root)), Path(root))):
        client = CLIENTS[kind](place, NAME)
        with suppress(OSError, ValueError):
            entries = ConfigFile(client.file).document().data.get(str(client.keys[0]), {})
            for name, entry in entries.items() if isinstance(entries, dict) else ():
                argv = argv_of(entry)
                if "serve" in argv[1:] and os.path.basename(argv[argv.index("serve", 1) - 1]) == NAME:
                    names[name] = argv[0]
    return names


def flags_of_entry(root: str, name: str) -> list[str]:
    """Those in Claude Code's `.mcp.json`: this worktree's, or else the main checkout's."""
    top = find_top_level(root) or Path(root)
    for place in (top, main_checkout(top)):
        if (entry := Installation("claude-code", str(place), name).entry()) is not MISSING:
            return _without(server_of(entry).flags, {"--like-entry"})
    hint = "run `pinfold install claude-code` in the main checkout, or add `--remove` to be rid of this entry"
    raise Refusal(Code.NOT_FOUND, f"`.mcp.json` has no server `{name}`", hint=hint)


def _among(setting: Setting, others: Sequence[Setting]) -> bool:
    return any((it.file, it.keys, it.value) == (setting.file, setting.keys, setting.value) for it in others)


def _values(flags: Sequence[str], name: str) -> list[str]:
    words = [part for word in flags for part in (word.split("=", 1) if word.startswith("--") else [word])]
    return [value for flag, value in pairwise(words) if flag == name]


def _without(flags: Sequence[str], names: Container[str]) -> list[str]:
    """Each of these flags takes one value."""
    kept, words = [], iter(flags)
    for word in words:
        if word in names:
            next(words, None)
        elif word.partition("=")[0] not in names:
            kept.append(word)
    return kept


def _check_writable(path: Path) -> None:
    nearest = next(place for place in (path, *path.parents) if place.exists())
    if not os.access(nearest, os.W_OK):
        raise ValueError(f"`{nearest}` is read-only")
