"""What Pinfold costs as things grow: a test suite, a large repo, receipts, memory."""

import argparse
import os
import time
from functools import partial
from pathlib import Path
from unittest import mock

from harness import PINFOLD, bench, medians, pinfold_editor, report, show

from pinfold.store.database import Database
from pinfold.store.directories import StateDirectories
from pinfold.store.receipts import Receipts

CHECKOUT = Path(__file__).resolve().parents[1]
SUITE = "python -m pytest -q tests/commands/test_catalogue.py"
GIGABYTE = 2**30
TIERS = ("namespaces", "landlock")


def suite(place, options):
    root = place.folder / "suite"
    place.run(["git", "clone", "-q", CHECKOUT, root], place.folder)
    command = f"PYTHONPATH=server {SUITE}"
    jobs = {"bare": lambda: place.run(["sh", "-c", command], root, " passed")}
    for tier in TIERS:
        client = place.pinfold(root, tier)
        jobs[tier] = lambda client=client: client.call("run_shell", "exit status 0", command=command)
    times = medians(jobs, options.slow_rounds, warm_up=1)
    for tier in TIERS:
        report(f"a real test suite, {tier}", times[tier] / times["bare"], 1.05, "bare")
    show(times)


def compare(place, title, roots, target, rounds):
    """The same calls in two repos; the second should cost no more than `target` times the first."""
    clients = {name: place.pinfold(root) for name, root in roots.items()}
    calls = {
        "read": lambda client, root: lambda: client.call("read_file", "state = ", path="sample.py"),
        "edit": lambda client, root: pinfold_editor(root, client),
        "git --version": lambda client, root: lambda: client.call("run_shell", "git version", command="git --version"),
        "touch": lambda client, root: lambda: client.call("run_shell", "exit status 0", command="touch src/new.txt"),
    }
    for job, make in calls.items():
        times = medians({name: make(clients[name], roots[name]) for name in roots}, rounds)
        first, second = times.values()
        report(f"{job}, {title}", second / first, target, f"with {next(iter(roots))}")
        show(times)
    place.close_all()


def large(place, options):
    roots = {"100 files": place.repo("small", 100), "100,000 files": place.repo("large", 40_000, ignored=60_000)}
    compare(place, "100,000 files", roots, 1.5, options.rounds)


def receipts(place, options):
    roots = {"no receipts": place.repo("new", 100), "100,000 receipts": place.repo("old", 100)}
    with mock.patch.dict(os.environ, place.env, clear=True):
        database = Database(StateDirectories.of(str(roots["100,000 receipts"])))
    chain = Receipts(database)
    with database.transaction():
        for number in range(100_000):
            intent = {
                "tool": "run_shell",
                "arguments": {"command": f"pytest -q tests/test_{number}.py"},
                "policy": "0" * 64,
            }
            chain.finish(chain.begin(intent), {"outcome": "ok", "effect": "E1", "exit_code": 0})
    database.close()

    def start(root):
        place.pinfold(root).call("read_file", "state = ", path="sample.py")
        return place.close_all

    times = medians({name: partial(start, root) for name, root in roots.items()}, options.slow_rounds, warm_up=1)
    report(
        "start and first read, 100,000 receipts",
        times["100,000 receipts"] / times["no receipts"],
        1.1,
        "with no receipts",
    )
    show(times)
    compare(place, "100,000 receipts", roots, 1.1, options.rounds)
    place.run([PINFOLD, "log", "--verify"], roots["100,000 receipts"], "whole")


def megabytes(pid, field="VmRSS"):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) / 1024


def helpers_megabytes(pid):
    """The launcher and its cells, whose pages are mostly shared, by proportional size."""
    total = 0
    for child in (
        child for task in Path(f"/proc/{pid}/task").iterdir() for child in (task / "children").read_text().split()
    ):
        lines = Path(f"/proc/{child}/smaps_rollup").read_text().splitlines()
        total += next(int(line.split()[1]) for line in lines if line.startswith("Pss:")) / 1024 + helpers_megabytes(
            child
        )
    return total


def memory(place, options):
    root = place.repo("memory", 5000)

    def calls(client, count):
        edit = pinfold_editor(root, client)
        for _ in range(count // 4):
            client.call("read_file", "state = ", path="sample.py")
            edit()
            client.call("run_shell", "git version", command="git --version")
            client.call("run_shell", "exit status 0", command="touch new.txt")

    for tier in reversed(TIERS):
        place.close_all()
        client = place.pinfold(root, tier)
        client.request("tools/list", {})
        pid = client.process.pid
        calls(client, 100)
        time.sleep(0.5)
        report(f"memory at rest, {tier}", rest := megabytes(pid), 100, unit="MB")
        report("    and the launcher with its prepared cells", helpers_megabytes(pid), unit="MB")
        calls(client, options.calls)
        report(f"    growth over {options.calls:,} calls", megabytes(pid) - rest, unit="MB")
    with open(root / "long.log", "w") as log:
        log.writelines(["a line of a long log, as a server might write it down, with 64 b\n" * 2**14] * 2**10)
    before = megabytes(pid, "VmHWM")
    client.call("read_file", "a long log", path="long.log", start_line=2**24 - 10)
    report("growth of the peak in a 1 GB read", megabytes(pid, "VmHWM") - before, unit="MB")
    client.call("run_shell", "bytes cut", command=f"yes | head -c {GIGABYTE}")
    report("growth of the peak, with a 1 GB flood too", megabytes(pid, "VmHWM") - before, unit="MB")


def main():
    jobs = {"suite": suite, "large": large, "receipts": receipts, "memory": memory}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--job", action="append", choices=jobs, help="only this one; may be repeated")
    parser.add_argument("--rounds", type=int, default=30, help="of each small call")
    parser.add_argument("--slow-rounds", type=int, default=15, help="of the test suite, and of a start")
    parser.add_argument("--calls", type=int, default=600, help="over which memory should stay flat")
    options = parser.parse_args()
    for job in options.job or jobs:
        with bench() as place:
            jobs[job](place, options)


if __name__ == "__main__":
    main()
