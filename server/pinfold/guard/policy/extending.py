"""A policy file with the files that it extends. They are read, compared and trusted as one."""

import hashlib
import os
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

from pinfold.guard.decision import Code, Refusal
from pinfold.guard.policy.compose import Source, extended, parse_table
from pinfold.guard.policy.files import read_policy
from pinfold.guard.policy.schema import names_a_file

_MOST_EXTENDED = 8


class Chain(NamedTuple):
    content: bytes
    extended: tuple[tuple[str, bytes], ...] = ()
    """Each file's path and content, the nearest first."""

    @classmethod
    def of(cls, path: str, content: bytes) -> "Chain":
        files = [(path, content)]
        while name := _extended_file(files[-1][1]):
            holder = files[-1][0]
            path = os.path.abspath(os.path.join(os.path.dirname(holder), os.path.expanduser(name)))
            if len(files) > _MOST_EXTENDED:
                reason = f"`{files[0][0]}` extends itself, or a chain of more than {_MOST_EXTENDED} files"
                raise Refusal(Code.POLICY_ERROR, reason, hint="let the last file extend a profile")
            if (found := read_policy(path)) is None:
                reason = f"`{holder}` extends `{path}`, which is missing"
                raise Refusal(Code.POLICY_ERROR, reason, hint="put the file there, or correct `extends`")
            files.append((path, found))
        return cls(content, tuple(files[1:]))

    @property
    def pinned(self) -> bytes:
        """What trust covers. No valid policy holds a NUL at its start, so one file can't pass for several."""
        if not self.extended:
            return self.content
        contents = (self.content, *(content for _, content in self.extended))
        return b"\0" + b"".join(hashlib.sha256(content).digest() for content in contents)

    def source(self, name: str, load: Callable[[str, bytes], Source]) -> Source:
        *nearer, source = (load(*file) for file in ((name, self.content), *self.extended))
        for own in reversed(nearer):
            source = extended(own, source)
        return source


@lru_cache(maxsize=32)
def _extended_file(content: bytes) -> str | None:
    try:
        name = parse_table("", content).get("extends")
    except Refusal:  # loading it says what is wrong, with its name
        return None
    return name.strip() if isinstance(name, str) and names_a_file(name) else None
