"""What `pinfold doctor` reports, as plain data."""

import os
import shutil
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from pinfold import VERSION
from pinfold.connection import Connection
from pinfold.data import policy_data
from pinfold.fronts.cli.trials import PYTHON, Bench, open_bench, try_promises
from pinfold.fronts.install.clients import CLIENTS, main_checkout
from pinfold.fronts.install.documents import MISSING
from pinfold.fronts.install.entries import argv_of
from pinfold.fronts.install.installation import Installation, Mode, server_names
from pinfold.fronts.install.server import NAME, installed_inside
from pinfold.git.repository import Git
from pinfold.guard.decision import Code, Refusal
from pinfold.guard.paths import PathRules
from pinfold.guard.policy.extending import Chain
from pinfold.guard.policy.files import read_policy
from pinfold.guard.policy.loading import trust_of
from pinfold.guard.policy.schema import POLICY_NAME
from pinfold.review.describe import describe_policy
from pinfold.sandbox.context import SandboxContext
from pinfold.sandbox.namespaces.sandbox import NamespacesSandbox
from pinfold.sandbox.seatbelt.sandbox import require_it_compiles
from pinfold.sandbox.select import NoSandbox, open_sandbox
from pinfold.sandbox.tier_limits import how_to_get, limits_of


def check_up(connection: Connection, tier: str) -> dict[str, Any]:
    root = connection.workspace.root.path
    report = {"version": VERSION, "root": root, "installed_inside_root": installed_inside(root)}
    try:
        with open_bench(connection.workspace.directories.top, tier) as bench:
            machine = {"sandbox": _sandbox(bench, tier, root), "promises": try_promises(bench)}
    except OSError as error:
        hint = "set PINFOLD_STATE_DIR and TMPDIR to folders that you can write"
        raise Refusal(Code.IO_ERROR, f"the throwaway repo can't be set up: {error}", hint=hint) from None
    whole: dict[str, Any] = {**report, **machine, **_repo(connection, machine["sandbox"]), "clients": _clients(root)}
    faults = [whole["policy"], *whole["promises"], *whole["clients"]]
    return {"ok": bool(whole["sandbox"]["tier"]) and not any(part["problem"] for part in faults), **whole}


def _sandbox(bench: Bench, choice: str, root: str) -> dict[str, Any]:
    """Probed on the real repo, whose filesystem has a say, but with the bench's state."""
    reasons: dict[str, str] = {}
    tier = overlay_problem = None
    state = bench.connection.workspace
    context = SandboxContext(root, state.directories, Git(root), state.blobs)
    with closing(context), suppress(NoSandbox), closing(open_sandbox(choice, context, reasons)) as sandbox:
        tier = sandbox.tier
        overlay_problem = sandbox.overlay_problem if isinstance(sandbox, NamespacesSandbox) else None
    remedies = [text for failed in reasons for text in _fitting_remedies(failed) or [how_to_get(failed)]]
    limits = limits_of(tier) if tier else []
    return {"tier": tier, "unavailable": reasons, "no_overlay": overlay_problem, "remedies": remedies, "limits": limits}


def _fitting_remedies(tier: str) -> list[str]:
    """Those whose signs this machine shows."""
    known = policy_data("remedies").values() if tier == "namespaces" else ()
    fitting = [remedy for remedy in known if any(_starts_with(*sign) for sign in remedy["when"].items())]
    return [remedy["text"].replace("{python}", str(PYTHON)) for remedy in fitting]


def _starts_with(path: str, text: str) -> bool:
    try:
        return Path(path).read_text().startswith(text)
    except OSError:
        return False


def _repo(connection: Connection, sandbox: Any) -> dict[str, Any]:
    context = connection.workspace.context
    try:
        paths, content = connection.rules(), read_policy(f"{context.root}/{POLICY_NAME}")
        if sandbox["tier"] == "seatbelt":
            require_it_compiles(context, paths)
    except Refusal as broken:
        return {
            "policy": {"problem": f"{broken.reason}; {broken.hint}"},
            "secrets_in_git": [],
            "toolchains": {},
            "network": None,
        }
    described = describe_policy(paths)
    policy = {key: described[key] for key in ("sources", "max_effect", "ask_up_to", "write", "needs_trust")}
    warnings = [*described["warnings"], *connection.servers.warnings(paths.policy)]
    unheeded = {"warnings": warnings, "not_in_force": _nested_policies(context.root, paths)}
    chain = None if content is None else Chain.of(f"{context.root}/{POLICY_NAME}", content)
    trusted = trust_of(context.root).covers(chain.pinned) if chain else None
    return {
        "policy": {**policy, "trusted": trusted, "problem": None, **unheeded},
        "secrets_in_git": list(context.secret_files.in_git(paths)),
        "toolchains": context.base_environment(paths.policy).toolchains,
        "network": connection.workspace.groups.expanded(paths.policy) if paths.policy.lists_hosts else None,
    }


def _nested_policies(root: str, paths: PathRules) -> list[str]:
    """Policy files beneath the root. Another repository's, and those in scratch, were never meant for this one."""
    found = []
    for directory, below, files in os.walk(root):
        name = os.path.relpath(directory, root)
        if name == ".":
            below[:] = set(below) - {".git"}
        elif ".git" in (*below, *files) or paths.is_scratch(name, directory=True):
            below.clear()
        elif POLICY_NAME in files and f"{directory}/{POLICY_NAME}" not in (it.source for it in paths.policy.layers):
            found.append(f"{name}/{POLICY_NAME}")
    return sorted(found)


def _clients(root: str) -> list[dict[str, Any]]:
    found = []
    for kind in CLIENTS:
        for name in [NAME] if kind == "claude-desktop" else server_names(kind, root):
            # Claude Code takes a linked worktree's settings from the main checkout.
            places = [root, str(main_checkout(Path(root)))] if kind == "claude-code" else [root]
            if client := next(filter(None, (_client(kind, place, name) for place in places)), None):
                found.append(client)
    return found


def _client(kind: str, root: str, name: str) -> dict[str, Any] | None:
    installation = Installation(kind, root, name)
    client = {"client": kind, "name": name, "file": str(installation.client.file)}
    try:
        if (entry := installation.entry()) is MISSING:
            return None
        (mode, gaps), problem = installation.standing(), _unstartable(kind, entry)
    except Refusal as unreadable:
        mode, gaps, problem = None, [], unreadable.reason
    holds = {str(each): each is mode and not gaps for each in Mode}
    return {**client, **holds, "gaps": [f"--{mode} does not hold: {gap}" for gap in gaps], "problem": problem}


def _unstartable(name: str, entry: Any) -> str | None:
    """The entry may be the repo's, so it is looked at and never run."""
    program = (argv_of(entry) or [""])[0]
    if shutil.which(os.path.expanduser(program)):
        return None
    return f"its command `{program}` is not found; run `pinfold install {name}`"
