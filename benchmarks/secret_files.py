"""What it costs to know a large repo's secret files: `python benchmarks/secret_files.py`."""

import subprocess
import tempfile
import time
from pathlib import Path
from unittest.mock import patch

from pinfold.data import policy_data
from pinfold.git.repository import Git
from pinfold.guard.paths import PathRules
from pinfold.guard.policy.compose import Narrowing, compose, profile_source
from pinfold.secrets.files import SecretFiles
from pinfold.secrets.inotify import Inotify

FOLDERS, FILES_EACH, CALLS = 5000, 20, 100


def fill(root: Path) -> None:
    for top in ("src", "node_modules"):
        for number in range(FOLDERS):
            folder = root / top / str(number // 50) / str(number)
            folder.mkdir(parents=True)
            for file in range(FILES_EACH):
                (folder / f"module_{file}.js").touch()
    (root / ".env").write_text("A=b\n")
    subprocess.run(["git", "init", "-q"], cwd=root, check=True)
    time.sleep(2)  # folders changed just now are listed again on each call


def measure(label: str, root: str) -> None:
    policy = compose(profile_source("standard", {"standard": policy_data("profiles/standard")}), None, Narrowing())
    secrets, paths = SecretFiles(root, Git(root)), PathRules(policy, lambda _: False)
    start = time.process_time()
    assert secrets.masked(paths) == (".env",)
    walked = time.process_time()
    for _ in range(CALLS):
        secrets.masked(paths)
    each = (time.process_time() - walked) / CALLS
    print(f"{label}: first walk {(walked - start) * 1000:.0f} ms, then {each * 1000:.2f} ms a command (CPU time)")
    secrets.close()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        fill(Path(folder))
        measure("inotify", folder)
        with patch.object(Inotify, "watch_directory", return_value=None):
            measure("without", folder)
