"""The data that ships with Pinfold: `policies/` and `prompts/`."""

import re
import tomllib
from functools import cache
from pathlib import Path
from typing import Any

PACKAGE = Path(__file__).parent
POLICIES = PACKAGE / "policies"
PROMPTS = PACKAGE / "prompts"
_SLOT = re.compile(r"\{\{(\w+)\}\}")


@cache
def policy_data(name: str) -> dict[str, Any]:
    """The table in `policies/NAME.toml`."""
    return tomllib.loads(_policy_text(name))


@cache
def policy_headings(name: str) -> str:
    """The lines of that file that name a table. Far quicker than parsing it."""
    return "\n".join(line for line in _policy_text(name).splitlines() if line.startswith("["))


def _policy_text(name: str) -> str:
    return (POLICIES / f"{name}.toml").read_text("utf-8")


def policy_names(directory: str) -> list[str]:
    """The names of the tables in one directory of `policies/`."""
    return sorted(path.stem for path in (POLICIES / directory).glob("*.toml"))


@cache
def _template(name: str) -> str:
    return (PROMPTS / f"{name}.md").read_text("utf-8").strip()


def prompt(name: str, /, **slots: object) -> str:
    """`prompts/NAME.md` with its slots filled in one pass, so that a value is never read as a slot."""
    return _SLOT.sub(lambda slot: str(slots[slot[1]]), _template(name))
