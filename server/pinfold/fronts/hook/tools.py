"""A client's own tools as the gate knows them. Each names its action; the client acts if that is allowed."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import unquote

from pinfold.fronts.hook.events import Event, malformed, text_in
from pinfold.guard.actions import Action, Batch, Bookkeeping, Connect, Exec, Outside, Read, Use
from pinfold.guard.call import Call, Step
from pinfold.guard.decision import ApprovalKey, Asking, Code, Effect, Refusal, ask, strictest
from pinfold.guard.gate import decide
from pinfold.guard.globs import PathSet
from pinfold.guard.hosts import Host, host_of_url
from pinfold.guard.paths import is_beneath
from pinfold.guard.registry import Tool
from pinfold.guard.result import Result
from pinfold.secrets.scanning import scan
from pinfold.tools import locations
from pinfold.tools.missing import not_found
from pinfold.workspace import Workspace

PATH_KEYS = ("file_path", "filePath", "notebook_path", "path", "dir_path", "target_directory")
WEB_SEARCH = Host("web-search", 443)
"""A search goes to the client's maker, by a host that it doesn't name. This stands for it in `[network]`."""
_URL = re.compile(r"\b[a-z][a-z0-9+.-]{0,30}:/\S*|\bhttps?:\S+", re.IGNORECASE)
_MENTION = re.compile(r"""(?<![\w`])@(?:"([^"\n]+)"|((?:\\ |\S)+))""")
_CLIMBS = re.compile(r"(?:^|[{,])[/~]|(?:^|[/{,])\.\.(?:[/},]|$)")


class Habits(NamedTuple):
    """What a client does with files by itself."""

    own_reading: tuple[str, ...] = ()
    """Directories outside the repo that hold its skills."""
    own_notes: str = "(?!)"
    """A regex for the plans that it keeps outside the repo."""
    imports: tuple[str, ...] = ()
    """The starts of the paths or names of the instruction files whose imports it follows."""
    expands_mentions: bool = True
    folder_keys: tuple[str, ...] = ("path",)
    """The arguments that give its search and list tools their folder."""
    screens_searches: bool = True
    """A hook can replace a search's output."""
    withheld: PathSet | None = None
    """The files that its own deny rules keep out of mentions and imports."""


class ClientTool(Tool[dict[str, Any]]):
    """Made for one event. It is in no client's list."""

    def __init__(self, workspace: Workspace, event: Event, habits: Habits) -> None:
        self.name, self.workspace, self.event, self.habits = event.tool, workspace, event, habits

    def description(self) -> str:
        return ""

    def input_schema(self) -> dict[str, Any]:
        return {"type": "object"}

    def parse(self, arguments: dict[str, Any]) -> dict[str, Any]:
        return arguments

    def prepare(self, call: Call, given: dict[str, Any]) -> Step:
        return Step(self.action(call, given), lambda: Result(""))

    def action(self, call: Call, given: dict[str, Any]) -> Action:
        return Bookkeeping()

    def location(self, name: str) -> str:
        return os.path.join(self.event.cwd, os.path.expanduser(name))

    def resolve(self, name: str, instead: str) -> str:
        """The client opens the path, not we. So a spelling that it may read in another way is refused."""
        root, hint = self.workspace.root, f"use Pinfold's `{instead}`"
        try:
            path = root.resolve(self.location(name))
            is_plain = root.resolve(os.path.normpath(self.location(name))) == path
        except Refusal as refusal:
            raise Refusal(refusal.code, refusal.reason, rule=refusal.rule, hint=f"{refusal.hint}, or {hint}") from None
        is_rewritten = name != unquote(name).strip() or name.startswith(("@", "file:", '"', "'")) or "\\" in name
        if is_rewritten or not (is_plain and name.isprintable()):
            raise Refusal(Code.INVALID_ARGUMENTS, f"the client may take `{name}` for another path", hint=hint)
        return path

    def folder(self) -> str:
        """The client would drop another tool's argument, and search more than was judged."""
        given, keys = self.event.arguments, self.habits.folder_keys
        if stray := [key for key in PATH_KEYS if key not in keys and given.get(key) is not None]:
            reason = f"`{self.name}` has no argument `{stray[0]}`"
            raise Refusal(Code.INVALID_ARGUMENTS, reason, hint=f"give the folder as `{keys[0]}`")
        return text_in(given, *keys, default=".") or "."

    def is_own_note(self, name: str) -> bool:
        return bool(re.fullmatch(self.habits.own_notes, self.location(name)))

    def require_no_credential(self, call: Call, path: str, instead: str) -> None:
        """Nothing masks what the client reads itself."""
        search = self.workspace.credentials.search(call.paths, patterns=not call.policy.allow_credentials.match(path))
        with suppress(FileNotFoundError, NotADirectoryError, IsADirectoryError):
            with self.workspace.root.opened(path) as descriptor, open(descriptor, "rb", closefd=False) as file:
                found = scan(file, search)
            for what, line in found.credentials.values():
                reason = f"`{path}` holds a credential ({what}) on line {line}, which this tool would show"
                raise Refusal(Code.SECRET_CONTENT, reason, hint=f"use Pinfold's `{instead}`, which masks it")

    def reading(self, call: Call, name: str, *, shows_content: bool = True) -> Action:
        location = self.location(name)
        is_skill = location == os.path.normpath(location) and is_beneath(location, *self.habits.own_reading)
        if (is_skill or self.is_own_note(name)) and not is_beneath(location, self.workspace.root.path):
            self._require_no_secret_outside(call, location)
            return Outside(location, writes=False, tool=self.name)
        path = self.resolve(name, "read_file")
        action = locations.read_action(self.workspace, name, path)
        if decide(call, action).allowed:
            # A client may try a similar name in place of a missing one.
            if not os.path.exists(self.workspace.root.location(path)):
                raise not_found(self.workspace, path)
            if shows_content:
                self.require_no_credential(call, path, "read_file")
        return action

    def _require_no_secret_outside(self, call: Call, location: str) -> None:
        """A skill often keeps its keys beside it. The path is judged by its name, and so is a link's target."""
        for place in (location, os.path.realpath(location)):
            home = next((it for it in self.habits.own_reading if is_beneath(place, it)), "/")
            if any(layer.secrets.match(os.path.relpath(place, home)) for layer in call.policy.layers):
                raise Refusal(Code.SECRET_PATH, f"`{location}` is a secret", rule="paths.secrets")
        if os.path.isfile(location):
            with open(location, "rb") as file:
                found = scan(file, self.workspace.credentials.search(call.paths, patterns=True))
            for what, line in found.credentials.values():
                raise Refusal(Code.SECRET_CONTENT, f"`{location}` holds a credential ({what}) on line {line}")


class Reading(ClientTool):
    def action(self, call: Call, given: dict[str, Any]) -> Action:
        return self.reading(call, text_in(given, *PATH_KEYS))


class Listing(ClientTool):
    """It shows names alone."""

    def action(self, call: Call, given: dict[str, Any]) -> Action:
        if _CLIMBS.search(pattern := text_in(given, "pattern", "glob_pattern", default="")):
            self.resolve(re.split(r"[*?\[]", pattern)[0].replace("{", "").replace(",", "/"), "run_shell")
            if ".." in pattern or "{" in pattern:
                hint = "give the folder as the path, and a pattern beneath it"
                raise Refusal(Code.OUTSIDE_ROOT, f"`{pattern}` may reach outside the repo", hint=hint)
        return self.reading(call, self.folder(), shows_content=False)


class Searching(ClientTool):
    """Its output is screened afterwards: see `searches`."""

    def action(self, call: Call, given: dict[str, Any]) -> Action:
        name = self.folder()
        path = self.resolve(name, "run_shell")
        if not self.habits.screens_searches and (secrets := self.secrets_beneath(call, path)):
            hint = "search a folder without secrets, or use `rg` or `grep` with Pinfold's `run_shell`"
            raise Refusal(Code.SECRET_PATH, f"this search could read the secret `{secrets[0]}`", hint=hint)
        return self.reading(call, name)

    def secrets_beneath(self, call: Call, folder: str) -> list[str]:
        files = self.workspace.context.secret_files
        return sorted(
            it for it in {*files.every(call.paths), *files.masked(call.paths)} if not folder or is_beneath(it, folder)
        )


class Fetching(ClientTool):
    effect = Effect.FETCH

    def action(self, call: Call, given: dict[str, Any]) -> Action:
        # The whole call is text that leaves the machine.
        sent = Exec(unquote(str(given)), call.policy.decide_effect(Effect.FETCH, self.name))
        holding = self.workspace.groups.holding
        hosts = self.hosts(given) if call.policy.lists_hosts else []
        return Batch((sent, *(Connect(it, "GET", Use.READ, Effect.FETCH, holding(it, call.policy)) for it in hosts)))

    def hosts(self, given: dict[str, Any]) -> list[Host]:
        hosts = [host_of_url(url) if url.isprintable() else None for url in self.urls(given)]
        if not (hosts and all(hosts)):
            hint = "write each address in full, as in `https://example.com/page`"
            raise Refusal(Code.INVALID_ARGUMENTS, "the call names no web address, or one that is unclear", hint=hint)
        return list(dict.fromkeys(filter(None, hosts)))

    def urls(self, given: dict[str, Any]) -> list[str]:
        return [text_in(given, "url").strip()] if "url" in given else _URL.findall(text_in(given, "prompt"))


class FetchingByPrompt(Fetching):
    """A setting decides whether the client goes by `url` or by `prompt`, so both count."""

    def urls(self, given: dict[str, Any]) -> list[str]:
        return [*super().urls(given), *_URL.findall(text_in(given, "prompt", default=""))]


class WebSearching(Fetching):
    def hosts(self, given: dict[str, Any]) -> list[Host]:
        return [WEB_SEARCH]


class Shell(ClientTool):
    def action(self, call: Call, given: dict[str, Any]) -> Action:
        reason, hint = f"`{self.name}` would act outside the sandbox", "use Pinfold's `run_shell`"
        raise Refusal(Code.COMMAND_NOT_ALLOWED, reason, rule="the client's own shell is off", hint=hint)


class Unknown(ClientTool):
    """It may do anything, so it counts as publishing, and asks even where that runs unasked."""

    effect = Effect.PUBLISH

    def action(self, call: Call, given: dict[str, Any]) -> Action:
        reason = f"Pinfold can't tell what `{self.name}` does, and can't confine it"
        hint = "the owner can put an MCP server under the policy, with a `[servers]` table"
        question = ask(self.effect, ApprovalKey(Asking.UNLISTED, self.name), reason, "an unknown tool asks", hint)
        return Exec(str(given), strictest([question, call.policy.decide_effect(self.effect, self.name)]))


class Forging(ClientTool):
    """A model's own call of the tool that takes the hooks' events."""

    def action(self, call: Call, given: dict[str, Any]) -> Action:
        raise Refusal(Code.COMMAND_NOT_ALLOWED, f"`{self.name}` is for the client's hooks alone")


class Prompting(ClientTool):
    """A person's prompt, with the files that the client adds to it."""

    def action(self, call: Call, given: dict[str, Any]) -> Action:
        from pinfold.secrets.instructions import loaded_secrets  # slow to import

        root, withheld = self.workspace.root.path, self.habits.withheld
        for start, secret in loaded_secrets(self.workspace.context.secret_files, call):
            follows = any(name.lower().startswith(self.habits.imports) for name in (start, os.path.basename(start)))
            is_link = os.path.realpath(f"{root}/{start}") == os.path.realpath(f"{root}/{secret}")
            if is_link or (follows and not (withheld and withheld.match(secret))):
                reason = f"`{start}` would send the secret `{secret}` to the model"
                raise Refusal(Code.SECRET_PATH, reason, hint="remove that import or link, and restart the client")
        for finding in self.workspace.credentials.search(call.paths, patterns=False)(self.event.response or ""):
            reason = f"a file that the prompt mentions holds a credential ({finding.what})"
            raise Refusal(Code.SECRET_CONTENT, reason, hint="name the file without `@`")
        return self.mentioning(call, given.get("mentions", ()), by_agent=False)

    def mentioning(self, call: Call, names: Iterable[str], *, by_agent: bool) -> Action:
        """A person may attach what lies outside the repo."""
        root, withheld, actions = self.workspace.root, self.habits.withheld, []
        for name in names if self.habits.expands_mentions else ():
            location = os.path.normpath(self.location(name))
            if not os.path.isfile(location) or not (by_agent or is_beneath(os.path.realpath(location), root.path)):
                continue
            if not (withheld and is_beneath(location, root.path) and withheld.match(location[len(root.path) + 1 :])):
                actions.append(action := Read(root.resolve(location), is_directory=False))
                if decide(call, action).allowed:
                    self.require_no_credential(call, action.path, "read_file")
        return Batch(tuple(actions))


class Delegating(Prompting):
    """A subagent's calls are hooked too. Its prompt may mention files, as a person's does."""

    def action(self, call: Call, given: dict[str, Any]) -> Action:
        if given.get("isolation"):
            reason = "an isolated subagent would work outside this worktree"
            raise Refusal(Code.OUTSIDE_ROOT, reason, hint="leave out `isolation`")
        return self.mentioning(call, mentions_in(text_in(given, "prompt", "args", default="")), by_agent=True)


def mentions_in(text: str) -> list[str]:
    """Each path that an `@` may mean, with and without a line range or the sentence's punctuation."""
    if "\0" in text:
        raise malformed("holds a NUL character")
    words = [quoted or bare.replace("\\ ", " ") for quoted, bare in _MENTION.findall(text)]
    spellings = (it for word in words for it in (word, word.rstrip(".,;:!?)]}'\""), *re.split("[#,`]", word)[:1]))
    return [it for it in dict.fromkeys(spellings) if it]
