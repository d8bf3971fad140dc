"""The refusal for a path that does not exist."""

from pinfold.guard.decision import Code, Refusal
from pinfold.guard.result import listing
from pinfold.tools import locations
from pinfold.tools.text import names
from pinfold.workspace import Workspace


def not_found(workspace: Workspace, path: str) -> Refusal:
    near = [] if locations.is_outside(path) else names.nearest(workspace.root.path, path, workspace.git.head_paths())
    hint = f"nearest: {listing(near)}" if near else "read_file on a folder lists what is in it"
    return Refusal(Code.NOT_FOUND, f"`{path}` does not exist", hint=hint)
