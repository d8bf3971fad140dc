"""One worktree, with all that its connections share: the root, the store, git, the secrets and the sandbox."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from pinfold.git.repository import Git
from pinfold.guard.changes import Change
from pinfold.guard.paths import PathRules
from pinfold.guard.worktree import Worktree
from pinfold.network.groups import Groups
from pinfold.sandbox.cell import Sandbox
from pinfold.sandbox.context import SandboxContext
from pinfold.sandbox.select import open_sandbox
from pinfold.secrets.credentials import Credentials
from pinfold.store.locks import MustWait
from pinfold.store.write_logs import has_abandoned_log


class Workspace(Worktree):
    """Making one starts nothing: the sandbox starts on first use."""

    def __init__(self, root: str, sandbox_choice: str = "auto") -> None:
        super().__init__(root)
        self.git = Git(root)
        self.context = SandboxContext(root, self.directories, self.git, self.blobs)
        self.credentials = Credentials(self.git, self.context.secret_files)
        self.groups = Groups(self.context)
        self.sandbox_choice = sandbox_choice
        self.rules: Callable[[], PathRules] | None = None
        """Those of its first connection, for what is found outside any call."""
        self._sandbox: Sandbox | None = None
        self._sandbox_runtime: Path | None = None
        self._sandbox_lock = threading.Lock()

    @property
    def tier(self) -> str:
        """The tier in use, or the one expected until the sandbox has started."""
        if self._sandbox:
            return self._sandbox.tier
        usual = "namespaces" if sys.platform == "linux" else "seatbelt"
        return usual if self.sandbox_choice == "auto" else self.sandbox_choice

    def sandbox(self) -> Sandbox:
        with self._sandbox_lock:
            runtime = self.context.runtime
            if self._sandbox and runtime != self._sandbox_runtime:  # the state directory was deleted under it
                self._sandbox.close()
                self._sandbox = None
            if self._sandbox is None:
                self._sandbox_runtime = runtime
                self._sandbox = open_sandbox(self.sandbox_choice, self.context)
            return self._sandbox

    @contextmanager
    def lock(self, *, wait: bool = True) -> Iterator[None]:
        """Whoever takes it first also rolls back the command of a killed server."""
        with super().lock(wait=wait):
            if self.rules and has_abandoned_log(self.directories):
                if not wait:
                    raise MustWait
                from pinfold.sandbox.landlock.take_back import take_back_killed  # needs Linux

                take_back_killed(self, self.git, self.correction)
            yield

    def correction(self, left: Change) -> Change | None:
        from pinfold.secrets.leftovers import Leftovers  # slow to import, and only for a killed command

        assert self.rules
        return Leftovers(self.root.path, self.context.secret_files, self.credentials, self.rules()).correction(left)

    def recover(self) -> None:
        super().recover()
        if has_abandoned_log(self.directories):
            with self.lock():
                pass

    def close(self) -> None:
        """Close its connections first."""
        with self._sandbox_lock:
            if self._sandbox:
                self._sandbox.close()
        self.context.close()
        super().close()
