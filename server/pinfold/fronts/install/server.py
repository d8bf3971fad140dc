"""How a client starts this installation of Pinfold."""

import os
import sys
from pathlib import Path
from typing import NamedTuple

from pinfold.data import PACKAGE
from pinfold.guard.paths import is_beneath

NAME = "pinfold"
STATE_VARIABLES = ("PINFOLD_STATE_DIR", "XDG_STATE_HOME")


class Server(NamedTuple):
    argv: tuple[str, ...]
    """The program, `serve`, then its flags."""
    env: dict[str, str] = {}  # noqa: RUF012  (never changed in place)

    @classmethod
    def installed(cls, *flags: str) -> "Server":
        """By absolute path, as desktop apps have a short PATH and a repo may add its directories to a longer one."""
        script = Path(sys.executable).with_name(NAME)
        # Without -P, `-m` would import from the repo, outside the sandbox.
        program = (str(script),) if script.is_file() else (sys.executable, "-P", "-m", NAME)
        # Some clients pass on only a few variables, and `pinfold approve` must find the server's state.
        moved = {name: os.environ.get(name) for name in STATE_VARIABLES}
        return cls((*program, "serve", *flags), {name: os.path.abspath(path) for name, path in moved.items() if path})

    @property
    def flags(self) -> tuple[str, ...]:
        return self.argv[self.argv.index("serve") + 1 :] if "serve" in self.argv else ()

    def with_flags(self, *flags: str) -> "Server":
        return self._replace(argv=(*self.argv, *flags))

    def from_windows(self) -> "Server":
        """The same server, as a client outside WSL starts it."""
        distribution = os.environ.get("WSL_DISTRO_NAME")
        choice = ("--distribution", distribution) if distribution else ()
        variables = ("env", *(f"{name}={value}" for name, value in self.env.items())) if self.env else ()
        return Server(("wsl.exe", *choice, "--exec", *variables, *self.argv))


def installed_inside(root: str) -> str | None:
    """The part of this installation that lies in the repo, if one does."""
    return next((str(part) for part in (Path(sys.prefix), PACKAGE) if is_beneath(os.path.realpath(part), root)), None)
