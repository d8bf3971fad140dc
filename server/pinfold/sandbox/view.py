"""What a program sees outside the repo. Every tier shows each path at its own place, and nothing else."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from pinfold.sandbox.cell import Program

SYSTEM_DIRECTORIES = ("/etc", "/usr")
"""They seldom change, so one stat of each stands in for the dozens of paths that a view shows from it."""


@dataclass(frozen=True)
class View:
    """Where paths nest, the deepest decides. Two views are equal if they show the same, whatever their `env`."""

    read: tuple[str, ...]
    """Existing files and directories, read-only and executable. A path may lead through symlinks."""
    hide: tuple[str, ...]
    """Credential files and state beneath `read`."""
    write: tuple[str, ...]
    """Private directories: the home and caches, and the temp directory."""
    temp: str
    """The one of `write` that a tier with mounts also shows as /tmp."""
    sockets: tuple[str, ...] = ()
    """Unix sockets that may be connected to, and directories of them."""
    env: Mapping[str, str | None] = field(default_factory=dict, compare=False)
    """Laid over the program's environment. None removes a variable."""
    wrapper: tuple[str, ...] = field(default=(), compare=False)
    """The start of a command line that runs the program."""

    def wrapped(self, program: Program) -> Program:
        if not self.wrapper:
            return program
        return program._replace(path=self.wrapper[0], argv=(*self.wrapper, program.path, *program.argv[1:]))

    def environment(self, own: Mapping[str, str]) -> dict[str, str]:
        """What a program is started with."""
        return {name: value for name, value in {**own, **self.env}.items() if value is not None}
