"""One server's place on the machine: all that the tiers share."""

import os
import threading
from pathlib import Path
from typing import TYPE_CHECKING

from pinfold.filesystem import Watched
from pinfold.git.repository import Git
from pinfold.git.throwaways import forget_throwaways
from pinfold.guard.paths import PathRules
from pinfold.guard.policy.layers import Policy
from pinfold.sandbox.environment.base import BaseEnvironment, find_base_environment
from pinfold.sandbox.environment.homes import Homes
from pinfold.sandbox.environment.trimming import Trimmer
from pinfold.secrets.files import SecretFiles
from pinfold.store.blobs import Blobs
from pinfold.store.directories import StateDirectories

if TYPE_CHECKING:
    from pinfold.sandbox.environment.builder import EnvironmentBuilder


class SandboxContext:
    """Cheap to make: nothing is looked up or created before it is needed."""

    def __init__(self, root: str, directories: StateDirectories, git: Git, blobs: Blobs) -> None:
        self.root, self.directories, self.git, self.blobs = root, directories, git, blobs
        self.homes = Homes(root, directories)
        git.temp = self.homes.temp
        self.secret_files = SecretFiles(root, git)
        self.trimmer = Trimmer(self.homes)
        self._base: Watched[BaseEnvironment] = Watched(lambda base: base.sources)
        self._environment: EnvironmentBuilder | None = None
        self._lock = threading.Lock()

    @property
    def environment(self) -> "EnvironmentBuilder":
        with self._lock:
            if self._environment is None:
                from pinfold.sandbox.environment.builder import EnvironmentBuilder  # slow, and only for programs

                self._environment = EnvironmentBuilder(
                    self.root, self.homes, self.git, lambda paths: self.split_secrets(paths)[0], self.base_environment
                )
            return self._environment

    @property
    def runtime(self) -> Path:
        """This server's own throwaway directory in the state directory."""
        return self.homes.runtime()

    def base_environment(self, policy: Policy) -> BaseEnvironment:
        return self._base.get(
            policy.environment, lambda: find_base_environment(self.root, self.homes, policy.environment)
        )

    def variables(self, policy: Policy) -> dict[str, str]:
        """The starting environment. Makes no directory and starts no process."""
        base = self.base_environment(policy)
        return base.variables | base.policy_variables

    def split_secrets(self, paths: PathRules) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """Those that no program sees, and those that programs below E3 may load."""
        secrets, policy = self.secret_files.masked(paths), paths.policy
        if not policy.loadable_secrets.patterns:
            return secrets, ()
        loadable = tuple(
            path
            for path in secrets
            if policy.loadable_secrets.match(path, directory=(is_directory := os.path.isdir(f"{self.root}/{path}")))
            and not policy.hidden.match(path, directory=is_directory)
        )
        return tuple(path for path in secrets if path not in loadable), loadable

    def close(self) -> None:
        self.secret_files.close()
        if self._environment:
            self._environment.close()
        forget_throwaways(self.git)
        self.homes.close()
