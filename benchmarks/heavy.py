"""Commands that make or remove many files, against the same commands bare. Every result is checked on the disk."""

import argparse
import json
import os
import random
import shutil
import statistics
import sys
import time
from collections import defaultdict
from pathlib import Path

from harness import PINFOLD, bench, report, show

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.mirror import mirror_variables

TIERS = ("namespaces", "landlock")
CASES = {"scratch": ("node_modules", 2.5, 3.5), "source": ("src/made", 4, 5)}
"""The folder, and the targets for filling and removing it."""
MOST_UNDONE = 1000
FILL = """
import os, sys
top, count, mark = sys.argv[1], int(sys.argv[2]), sys.argv[3]
for number in range(count):
    folder = f"{top}/package{number // 10}"
    if number % 10 == 0:
        os.makedirs(folder)
    with open(f"{folder}/file{number}.js", "w") as file:
        file.write(f"exports.value = '{mark} {number}';\\n" * 10)
"""
INSTALLERS = Path(__file__).resolve().parents[1] / "build/installers"
NODE_PACKAGES = {"eslint": "9.39.1", "express": "4.21.2", "lodash": "4.17.21", "rxjs": "7.8.2", "webpack": "5.102.1"}
NODE_FILES = {
    "package.json": json.dumps({"name": "app", "private": True, "dependencies": NODE_PACKAGES}),
    ".npmrc": "audit=false\nfund=false\nupdate-notifier=false\nprefer-offline=true\n",
}
PYTHON_PACKAGES = ["django==5.2", "pytest==8.4.2", "requests==2.32.5", "rich==14.2.0"]
PYTHON_FILES = {
    "pyproject.toml": '[project]\nname = "app"\nversion = "1"\nrequires-python = ">=3.11"\n'
    f"dependencies = {PYTHON_PACKAGES}\n"
}
LOAD_NODE = "node -e " + repr(";".join(f"require('{name}')" for name in NODE_PACKAGES))
INSTALLS = {
    "pnpm": ("pnpm install", "pnpm install", NODE_FILES, "node_modules", LOAD_NODE),
    "uv": ("uv sync", "uv sync", PYTHON_FILES, ".venv", ".venv/bin/python -c 'import django, pytest, requests, rich'"),
    "npm": ("npm install", "npm ci", NODE_FILES, "node_modules", LOAD_NODE),
}
"""What fills the cache and writes the lock file; what is timed; the project; the folder that it makes; and a check."""
COPYING = {"pnpm": "--package-import-method=copy", "uv": "--link-mode=copy"}
"""Bare, these two hard-link from their caches. A sandbox makes them copy, or any command could alter the cache."""


class Runner:
    """A repo of its own, and a way to run commands in it: bare, or through a server."""

    def __init__(self, place, name, profile="standard"):
        self.place, self.name, self.root = place, name, place.repo(name, 100)
        (self.root / "fill.py").write_text(FILL)
        (policy := place.folder / "policy.toml").write_text(f'version = 1\nextends = "{profile}"\nlimits.wait_s = 600')
        serve = [PINFOLD, "serve", "--sandbox", name, "--policy", policy]
        self.client = None if name == "bare" else place.start(serve, self.root)
        self.run("python3 fill.py node_modules 10 warm && rm -rf node_modules")

    def run(self, command):
        """The milliseconds until the reply."""
        start = time.perf_counter()
        if self.client:
            self.client.call("run_shell", "exit status 0", command=command)
        else:
            self.place.run(["sh", "-c", command], self.root)
        taken = time.perf_counter() - start
        self.settle()
        return 1000 * taken

    def settle(self):
        """What a server does after its reply must not slow the next runner."""
        while self.client:
            before = cpu_ticks(self.client.process.pid)
            time.sleep(0.1)
            if cpu_ticks(self.client.process.pid) == before:
                return

    def check(self, folder, files, mark):
        found = {
            name: Path(parent, name).read_text() for parent, _, names in os.walk(self.root / folder) for name in names
        }
        expected = {f"file{number}.js": f"exports.value = '{mark} {number}';\n" * 10 for number in range(files)}
        assert found == expected and (self.root / folder).exists() == bool(files), (self.name, folder)

    def check_undo(self, folder, files):
        self.run(f"python3 fill.py {folder} {files} undone")
        self.run(f"rm -rf {folder}")
        for left in (files, 0):
            self.client.call("undo", "undid")
            self.check(folder, left, "undone")
        self.settle()

    def peak_megabytes(self):
        status = Path(f"/proc/{self.client.process.pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) / 1024


def cpu_ticks(pid):
    """Of a process and all that it started."""
    try:
        fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
        children = [
            it for task in Path(f"/proc/{pid}/task").iterdir() for it in (task / "children").read_text().split()
        ]
    except OSError:
        return 0
    return sum(map(int, fields[11:15])) + sum(map(cpu_ticks, children))


def fill_and_remove(runners, case, files, rounds, *, written_back=False):
    """For each of the two commands, each runner's median.

    Freeing a file's blocks can cost five times as much as removing a file that has none yet. So all runners remove
    files in the same state: just made on a clean disk, which is the bare command's best case, or all written back.
    """
    folder, times, rng = CASES[case][0], defaultdict(lambda: defaultdict(list)), random.Random(0)
    for _ in range(rounds):
        mark = os.urandom(4).hex()  # new contents each time, or undo would have them saved already
        for runner in rng.sample(runners, len(runners)):
            os.sync()
            times[f"a script fills {folder}"][runner.name].append(
                runner.run(f"python3 fill.py {folder} {files} {mark}")
            )
            runner.check(folder, files, mark)
            if written_back:
                os.sync()
            times[f"rm -rf {folder}"][runner.name].append(runner.run(f"rm -rf {folder}"))
            runner.check(folder, 0, mark)
    return {title: {name: statistics.median(it) for name, it in own.items()} for title, own in times.items()}


def against_bare(title, times, target):
    for tier in filter(times.__contains__, TIERS):
        report(f"{title}, {tier}", times[tier] / times["bare"], target, "bare")
    show(times)


def measure_files(place, case, options):
    runners = [Runner(place, name) for name in ("bare", *options.tier)]
    folder, *targets = CASES[case]
    usual = fill_and_remove(runners, case, options.files, options.rounds)
    for (title, times), target in zip(usual.items(), targets, strict=True):
        against_bare(title, times, target)
    if options.written_back:
        title, times = fill_and_remove(runners, case, options.files, 1, written_back=True).popitem()
        against_bare(f"{title}, written back", times, targets[1])
    if case == "source" and options.undo:
        for runner in runners[1:]:
            runner.check_undo(folder, min(options.files, MOST_UNDONE))
    if options.large:
        large = fill_and_remove(runners[1:], case, options.large, 1)
        for title, times in large.items():
            for name, taken in times.items():
                growth = taken / options.large / (usual[title][name] / options.files)
                job = f"{title}, {name}, a file among {options.large:,}"
                report(job, growth, 1.2, f"one among {options.files:,}")
            show(times)
    for runner in runners[1:]:
        report(f"the server's peak memory, {runner.name}", runner.peak_megabytes(), 250, unit="MB")


def measure_install(place, case, options):
    """With the lock file written and every package in the cache, and nothing installed."""
    first, command, files, folder, check = INSTALLS[case]
    tools = [INSTALLERS / "bin", INSTALLERS / "uv/bin", Path(shutil.which("node")).parent]
    place.env |= mirror_variables() | {"PATH": ":".join(map(str, [*tools, place.env["PATH"]]))}
    runners, times, rng = [], defaultdict(list), random.Random(0)
    for name in ("bare", *options.tier):
        runners.append(runner := Runner(place, name, "connected"))
        for path, text in (files | {".gitignore": f"{folder}/\n.env\n"}).items():
            (runner.root / path).write_text(text)
        runner.run(first)
    jobs = [(runner.name, runner, command) for runner in runners]
    if case in COPYING:
        jobs.append(("bare and copying", runners[0], f"{command} {COPYING[case]}"))
    for _ in range(options.rounds):
        for name, runner, text in rng.sample(jobs, len(jobs)):
            shutil.rmtree(runner.root / folder)
            os.sync()  # the last runner's writes must not slow this one
            times[name].append(runner.run(text))
    for runner in runners:
        place.run(["sh", "-c", check], runner.root)
    count = sum(len(names) for _, _, names in os.walk(runners[0].root / folder))
    medians = {name: statistics.median(taken) for name, taken in times.items()}
    against_bare(f"a warm {command} of {count:,} files", medians, 1.5)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tier", nargs="+", choices=TIERS, default=TIERS)
    parser.add_argument("--case", nargs="+", choices=[*CASES, *INSTALLS], default=[*CASES, *INSTALLS])
    parser.add_argument("--files", type=int, default=10_000, help="ten to a folder (default: 10000)")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--large", type=int, default=0, metavar="FILES", help="one more round with this many files")
    parser.add_argument("--written-back", action="store_true", help="one more round, with a sync before the removal")
    parser.add_argument("--no-undo", dest="undo", action="store_false", help="don't check undo, which is not timed")
    options = parser.parse_args()
    for case in options.case:
        with bench() as place:
            (measure_files if case in CASES else measure_install)(place, case, options)


if __name__ == "__main__":
    main()
