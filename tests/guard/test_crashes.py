"""Killed servers, full disks and many servers at once."""

import os
import random
import subprocess
import sys
import textwrap
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import pytest

from support.server import Server

pytestmark = pytest.mark.slow
FILES = 40
FLIP = f"""
    import os, shutil, sys
    generation = sys.argv[1]
    shutil.rmtree("set")
    os.makedirs(f"set/{{generation}}")
    for number in range({FILES}):
        open(f"set/{{generation}}/{{number}}" if number % 2 else f"set/{{number}}", "w").write(generation * 2000)
"""


def keep_busy(server, rng, label):
    with suppress(OSError):
        for step in range(10_000):
            generation = f"{label}-{step};"
            [
                lambda: server.call("write_file", path="single", content=generation * 2000),  # noqa: B023
                lambda: server.sh(f"python -S flip.py '{generation}'"),  # noqa: B023
                lambda: server.call("undo"),
            ][rng.randrange(3)]()


def is_whole(content):
    return content == content[: content.index(b";") + 1] * 2000


@pytest.mark.timeout(1800)
@pytest.mark.parametrize("runs", [10, pytest.param(200, marks=pytest.mark.stress)])
def test_a_kill_at_any_moment_leaves_every_change_set_whole(repo, cli, runs):
    repo.write("flip.py", textwrap.dedent(FLIP))
    repo.write("single", "first;" * 2000)
    repo.write("set/old", "")
    subprocess.run([sys.executable, "flip.py", "first;"], cwd=repo.path, check=True)
    rng, torn = random.Random(runs), 0

    def faults():
        files = {name: content for name, (_, content) in repo.tree().items() if content is not None}
        of_set = [files.pop(name) for name in list(files) if name.startswith("set/")]
        whole = len(of_set) == FILES and len(set(of_set)) == 1 and is_whole(of_set[0]) and is_whole(files["single"])
        others = set(files) - {"README.md", "src/app.py", "flip.py", "single"}
        return not whole or others or len(os.listdir(repo.path / "set")) != FILES // 2 + 1

    for run in range(runs + 1):
        with closing(Server(repo.path)) as server:
            assert not faults(), f"after run {run}: {sorted(repo.tree())}"
            if run < runs:
                server.sh("true")
                worker = threading.Thread(target=keep_busy, args=(server, random.Random(run), run))
                worker.start()
                time.sleep(rng.uniform(0, 0.2))
                # Every other kill waits for a moment at which the tree is really torn.
                deadline = time.monotonic() + 5 * (run % 2)
                while time.monotonic() < deadline and repo.exists("set/0") == repo.exists("set/38") == has_all(repo):
                    pass
                server.process.kill()
                server.process.join()
                worker.join()
                torn += bool(faults())
    assert torn, "no kill fell inside an apply, so this proved nothing"
    assert cli("log", "--verify").status == 0


def has_all(repo):
    return len(os.listdir(repo.path / "set")) == FILES // 2 + 1


FULL_DISK = """
    import os, subprocess, sys
    from support.repo import Repo
    from support.server import Server

    if __name__ == "__main__":
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1m", "none", sys.argv[1]], check=True)
        repo = Repo.create(f"{sys.argv[1]}/repo")
        before, server = repo.tree(), Server(repo.path)
        for reply in (
            server.call("write_file", path="README.md", content="x" * 2_000_000),
            server.call("write_file", path="new/folder/a", content="x" * 2_000_000),
            server.sh("echo new > README.md; rm src/app.py; head -c 2000000 /dev/zero > zeros"),
        ):
            assert reply.code == "io_error" and "disk is full" in reply.text, reply.text
            assert repo.tree() == before
        assert server.call("write_file", path="README.md", content="small").ok
        # There is room for one more copy of a file, so each old one must be freed before the next is written.
        for name in "abc":
            repo.write(name, "old\\n" + "line\\n" * 20_000)
        disk = os.statvfs(repo.path)
        repo.write("filler", "x" * (disk.f_bavail * disk.f_frsize - 150_000))
        patch = "".join(f"--- a/{name}\\n+++ b/{name}\\n@@ -1,2 +1,2 @@\\n-old\\n+new\\n line\\n" for name in "abc")
        reply = server.call("apply_patch", patch=patch)
        server.close()
        assert reply.ok and [repo.read(name)[:3] for name in "abc"] == ["new"] * 3, reply.text
"""


def test_a_full_disk_is_an_io_error_with_the_old_content_intact(tmp_path):
    if subprocess.run(["unshare", "-Urm", "true"], capture_output=True).returncode:
        pytest.skip("mounting a small disk takes user namespaces")
    (tmp_path / "disk").mkdir()
    (script := tmp_path / "full.py").write_text(textwrap.dedent(FULL_DISK))
    env = {**os.environ, "PYTHONPATH": os.path.dirname(os.path.dirname(__file__))}
    done = subprocess.run(
        ["unshare", "-Urm", sys.executable, script, tmp_path / "disk"], env=env, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("calls", [200, pytest.param(1000, marks=pytest.mark.stress)])
def test_four_servers_lose_no_edit_and_leave_no_gap(repo, serve, cli, calls):
    repo.write("shared.txt", "top\n")

    def work(name, server):
        rng, kept = random.Random(name), []
        for step in range(calls // 4):
            line, kind = f"{name}-{step}", rng.randrange(4)
            if kind == 0:
                assert server.call("read_file", path="shared.txt").text.count("top\n") == 1
                continue
            if kind == 1:
                reply = server.call("append_line", path="shared.txt", line=line)
            elif kind == 2:
                reply = server.call("replace_text_once", path="shared.txt", old="top\n", new=f"top\n{line}\n")
            else:
                reply = server.sh(f"echo {line} >> shared.txt")
            assert reply.ok or (kind, reply.code) == (3, "conflict"), reply.text
            kept += [line] * reply.ok
        return kept

    with ThreadPoolExecutor() as pool:
        kept = [line for lines in pool.map(work, "abcd", [serve() for _ in range(4)]) for line in lines]
    assert sorted(repo.read("shared.txt").split()) == sorted(["top", *kept])
    receipts = cli("log", "--json").json_lines()
    assert [receipt["receipt"] for receipt in receipts] == list(range(1, calls + 1))
    assert "unknown" not in {receipt["outcome"] for receipt in receipts} and cli("log", "--verify").status == 0
