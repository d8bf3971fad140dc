"""One gitignore pattern as a regex, which is searched in a path. A directory's path ends with `/`.

The tests hold each regex equal to that of `pathspec`, which is slow to import, and the matches equal to git's.
"""

import re
from itertools import pairwise

ITSELF_OR_BENEATH = "(?:/|$)"
ITSELF = "/?$"
AT_ANY_DEPTH = "^(?:.+/)?"
_ANY_PATH, _BENEATH_ANY_DIRECTORY = ".", "/"
# A quoted character; a class, whose first member may be `]`; plain text; or any one character.
_TOKEN = re.compile(r"\\.|\[(?:[!^].|[^!^])[^\]]*\]|[^\\*?\[]+|.", re.DOTALL)


def translate(body: str) -> str:
    """`body` has lost its `!`, and is never a comment."""
    match parts := _parts(body):
        case ["**"]:
            return _BENEATH_ANY_DIRECTORY if body.rstrip().endswith("*/") else _ANY_PATH
        case ["**", "*"]:
            return _ANY_PATH
        case ["**", "*", "**"]:
            return _BENEATH_ANY_DIRECTORY
    floats, holds = parts[0] == "**", parts[-1] == "**"
    first, *rest = parts[floats : len(parts) - holds]
    later = "".join("(?:/.+)?" if part == "**" else f"/{_name(part)}" for part in rest)
    ending = "/" if holds else ITSELF if parts[-1] == "*" else ITSELF_OR_BENEATH
    return (AT_ANY_DEPTH if floats else "^") + _name(first) + later + ending


def _parts(body: str) -> list[str]:
    """From the root: a lone name lies at any depth, and a directory stands for what it holds."""
    if not (text := body if body.endswith("\\ ") else body.rstrip()):
        raise ValueError(f"`{body}` is not a valid pattern")
    is_anchored = text.startswith("/") or "/" in text.removesuffix("/")
    *above, last = (text.removeprefix("/") if is_anchored else f"**/{text}").split("/")
    return [part for before, part in pairwise(["", *above, last or "**"]) if (before, part) != ("**", "**")]


def _name(part: str) -> str:
    return "[^/]+" if part == "*" else "".join(_token(token, part) for token in _TOKEN.findall(part))


def _token(token: str, part: str) -> str:
    if token in ("*", "?"):
        return "[^/]*" if token == "*" else "[^/]"
    if token == "\\":
        raise ValueError(f"`{part}` ends with a backslash; separate folders with `/`")
    if token.startswith("[") and token != "[":
        return (f"[^{token[2:]}" if token[1] == "!" else token).replace("\\", "\\\\")
    return re.escape(token.removeprefix("\\"))
