"""The server's head start on `rm -rf`. It may do only what `rm` would have done through the broker."""

import errno
import os
import random
import shutil
import sys
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import pytest

from pinfold.store.directories import StateDirectories
from support.cells import box_on, unconfined
from support.pausing import VIOLATION, Agent
from support.server import wait_until

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="Landlock is Linux's")]

RM = ["/bin/rm", "-rf"]
TOPS = ("src/old", "node_modules", "build")


def plant(repo):
    for top in TOPS:
        shutil.rmtree(repo.path / top, ignore_errors=True)
        for name in ("a", "b.replaced", "b", "inner/c", "inner/deep/d"):
            repo.write(f"{top}/{name}", f"{top} {name}")
        (repo.path / top / "link").symlink_to(repo.path / "README.md")


@pytest.fixture
def box(request, repo):
    repo.write(".git/info/exclude", "node_modules\n")
    plant(repo)
    with box_on(repo.path, getattr(request, "param", "landlock")) as box:
        yield box


@pytest.fixture
def asked(monkeypatch):
    """The names that `rm` itself has asked the broker to remove."""
    from pinfold.sandbox.landlock.entries import Entries

    names, remove = [], Entries._remove

    def noting(entries, call, start, address, flags):
        names.append(call.text(address))
        return remove(entries, call, start, address, flags)

    monkeypatch.setattr(Entries, "_remove", noting)
    return names


def just_before_the_move(monkeypatch, act):
    from pinfold.guard import trash

    set_aside = trash.set_aside
    monkeypatch.setattr(trash, "set_aside", lambda *arguments: [act(), set_aside(*arguments)][1])


@pytest.mark.parametrize("box", ["landlock", "namespaces"], indirect=True)
@pytest.mark.parametrize("can_move", [True, False])
def test_rm_finds_its_work_done(box, repo, asked, monkeypatch, can_move):
    def rename(old, new, real=os.rename, **directories):
        if "src_dir_fd" in directories:
            raise OSError(errno.EXDEV, "another mount")
        real(old, new, **directories)

    if not can_move:
        monkeypatch.setattr(os, "rename", rename)
    tops = ["./src/old/", "node_modules", f"{repo.path}/build"]
    with box.cell(beside_job=True) as cell:
        assert box.run_in(cell, [*RM, *tops]).status == 0
        saved = {it.path: Path(it.before.source).read_text() for it in cell.changes() if it.before.source}
    assert len(asked) <= len(tops) and not any(map(repo.exists, tops)) and repo.exists("README.md")
    assert len(saved) == 10 and all(text.replace(" ", "/") == path for path, text in saved.items())


@pytest.mark.parametrize("seed", range(10))
def test_the_outcome_is_the_brokers(box, repo, seed):
    rng = random.Random(seed)
    box.policy(rng.choice(["", '[paths]\nprotect = ["b"]', '[paths]\nwrite = ["src/old/inner/**"]']))
    names = rng.sample([".env", "AGENTS.md", ".git/config", ".envrc", "twin", "é"], rng.randrange(3))
    odd = [f"{rng.choice(TOPS)}/{rng.choice(['', 'inner/'])}{name}" for name in names]
    operands = [*TOPS, "src/old/inner/", "to", "to/old", "src/old/.", "build/../src/old", "none"]
    words = [rng.choice(["-rf", "-rf", "-fR", "-r"]), *rng.choices(operands, [4, 3, 3, 1, 1, 1, 1, 1, 1], k=4)]

    def outcome(*argv):
        plant(repo)
        for path in odd:
            os.link(repo.path / "README.md", repo.path / path) if "twin" in path else repo.write(path, "A=1")
        repo.exists("to") or (repo.path / "to").symlink_to("src")
        ran = box.run(argv)
        shutil.rmtree(StateDirectories.of(str(repo.path)).worktree / "writes", ignore_errors=True)
        changes = {path: (it.before, it.after, it.raced) for path, it in ran.changes.items()}
        return ran.status, sorted(ran.output.splitlines()), changes, repo.tree()

    assert outcome("/bin/rm", *words) == outcome("/usr/bin/env", "/bin/rm", *words)


def test_only_what_rm_removes_is_taken_for_doomed(tmp_path):
    from pinfold.sandbox.landlock.clearing import doomed

    rng, found = random.Random(0), 0
    words = ["-rf", "-r", "-f", "-R", "--force", "--recursive", "--", "-i", "-I", "--help", "-x", "-"]
    words += ["a", "a/", "./a", "a/.", "a/./", "a/b", "a/../c", "c", "", "a//b"]
    for _ in range(250):
        for path in ("a/b", "c", "-x", "-"):
            (tmp_path / path).mkdir(parents=True, exist_ok=True)
        argv = ["/bin/rm", *rng.sample(["-rf", "-r", "-f"], rng.randrange(3)), *rng.sample(words, 3)]
        if operands := doomed(argv):
            unconfined(argv, tmp_path)
            assert not any(os.path.lexists(os.path.normpath(tmp_path / it)) for it in operands), argv
            found += 1
    assert found > 20


def test_a_protected_file_never_leaves_its_place(box, repo):
    box.policy('[paths]\nprotect = ["src/old/inner/c"]')
    ran = box.run([*RM, "src/old"])
    assert ran.status == 1 and "src/old/inner/c" not in ran.changes and "src/old/a" in ran.changes
    assert repo.read("src/old/inner/c") == "src/old inner/c"
    assert unconfined([*RM, "src/old"], repo.path).status == 0


def test_a_volume_in_the_directory_stays_where_it_is(box, repo, tmp_path):
    (volume := tmp_path / "volume").mkdir()
    server = f"""
import os, subprocess, sys
from support.cells import box_on
subprocess.run(["mount", "--bind", {str(volume)!r}, sys.argv[1] + "/src/old/inner"], check=True)
with box_on(sys.argv[1], "landlock") as box:
    print(box.run({[*RM, "src/old"]}).status, os.listdir(sys.argv[1] + "/src/old"))
"""
    ran = unconfined(["unshare", "-rm", sys.executable, "-c", server, str(repo.path)], Path(__file__).parents[1])
    assert ran.output.strip() == "1 ['inner']"


def test_another_users_directory_is_left_to_rm(box, repo, asked, monkeypatch):
    if os.geteuid() == 0:
        os.chown(repo.path / "src/old/inner/deep", 1234, 1234)
    else:  # only root can give one away
        monkeypatch.setattr(
            "pinfold.sandbox.landlock.clearing.os", SimpleNamespace(**vars(os) | {"geteuid": lambda: -1})
        )
    box.run([*RM, "src/old"])
    assert "d" in asked


def test_a_very_deep_directory_is_left_to_rm(box, repo, asked):
    repo.write("src/old/" + "d/" * 120 + "last", "")
    assert box.run([*RM, "src/old"]).status == 0 and "last" in asked and not repo.exists("src/old")


def test_rm_may_remove_the_directory_that_it_starts_in(box, serve, repo):
    reply = serve("--sandbox", "landlock").sh(f"cd src/old/inner && rm -rf {repo.path}/src/old")
    assert reply.ok and "exit status 0" in reply.text and not repo.exists("src/old")


def test_no_other_program_of_that_name_gets_it(box, repo):
    repo.write("rm", "#!/bin/sh\n", 0o755)
    assert box.run([f"{repo.path}/rm", "-rf", "src/old"]).changes == {} and repo.exists("src/old/a")


@pytest.mark.parametrize("name", ["inner/c", "inner/new", ".env"])
def test_a_save_just_before_the_move_stays(box, repo, monkeypatch, name):
    just_before_the_move(monkeypatch, lambda: repo.write(f"src/old/{name}", "the owner's save"))
    with box.cell() as cell, suppress(OSError):  # the command may be stopped before `rm` starts
        box.run_in(cell, [*RM, "src/old"])
    assert repo.exists(f"src/old/{name}") and repo.read(f"src/old/{name}") == "the owner's save"


def test_what_a_running_command_has_changed_stays(box, repo):
    with box.cell() as first:
        assert box.run_in(first, "echo first > src/old/inner/c").status == 0
        with box.cell() as second, suppress(OSError):
            box.run_in(second, [*RM, "src/old"])
        assert "another command" in str(second.interrupted) and repo.read("src/old/inner/c") == "first\n"


def test_work_that_undo_has_no_room_for_stays(serve, repo):
    repo.policy("[limits]\nundo_bytes = 100000")
    for name in "abc":
        repo.write(f"src/old/{name}", name * 40_000)
    before = repo.tree()
    assert serve("--sandbox", "landlock").sh("rm -rf src/old").code == "too_large" and repo.tree() == before


@pytest.mark.parametrize("end", ["undo", "refusal", "kill"])
def test_a_directory_that_went_whole_comes_back(box, serve, repo, end):
    agent, before = Agent(serve("--sandbox", "landlock")), repo.tree()
    remake = "rm -rf src/old build && mkdir src/old && echo new > src/old/b"
    agent.begin(f"{remake}; PAUSE; {VIOLATION if end == 'refusal' else ''}")
    assert os.listdir(repo.path / "src/old") == ["b"] and not repo.exists("build")
    if end == "kill":
        agent.kill()
        serve("--sandbox", "landlock").sh("true")
    else:
        assert agent.finish().is_error == (end == "refusal") and (end == "refusal" or agent.call("undo").ok)
    assert repo.tree() == before
    state = StateDirectories.of(str(repo.path)).worktree
    wait_until(lambda: not (os.listdir(state / "writes") or os.listdir(state / "trash")))


@pytest.mark.parametrize("has_logged", [False, True])
def test_a_crash_in_the_middle_of_the_move_loses_no_file(box, serve, repo, has_logged):
    server = f"""
import os, sys
from pathlib import Path
from pinfold.store.write_logs import WriteLog
from support.cells import box_on
def crash(log, steps, real=WriteLog.put_all):
    {has_logged} and real(log, steps)
    (next(Path(log.unlogged_tree).glob("*/inner")) / "late").write_text("in no step")
    os._exit(7)
WriteLog.put_all = crash
with box_on(sys.argv[1], "landlock") as box:
    box.run({[*RM, "src/old"]})
"""
    before = repo.tree()
    crashed = unconfined([sys.executable, "-c", server, str(repo.path)], Path(__file__).parents[1])
    assert crashed.status == 7 and not repo.exists("src/old")
    serve("--sandbox", "landlock").sh("true")
    assert repo.exists("src/old/inner/late")
    (repo.path / "src/old/inner/late").unlink()
    assert repo.tree() == before


def test_a_restored_file_has_no_second_name_in_the_trash(box, serve, repo):
    """Deleting that would look like someone's save to the next command."""
    server = serve("--sandbox", "landlock")
    assert server.sh(f"rm -rf src/old; {VIOLATION}").code == "outside_scope"
    assert (repo.path / "src/old/a").stat().st_nlink == 1
    assert server.sh("sleep 0.2; echo more >> src/old/a").ok


@pytest.mark.parametrize("act", ["mv c e", "mv deep e", "rm c"])
def test_a_move_inside_the_moved_directory_is_a_conflict(box, serve, repo, act):
    agent, before = Agent(serve("--sandbox", "landlock")), repo.tree()
    inside = os.open(repo.path / "src/old/inner", os.O_RDONLY)
    agent.begin("rm -rf src/old; PAUSE")
    assert unconfined(act.split(), os.readlink(f"/proc/self/fd/{inside}")).status == 0
    os.close(inside)
    assert agent.finish().code == "conflict"
    assert repo.exists("src/old/inner/c") == (act != "rm c")
    assert repo.tree() == {path: it for path, it in before.items() if repo.exists(path) or path != "src/old/inner/c"}


def test_a_save_from_inside_the_moved_directory_is_kept(box, serve, repo):
    agent, inside = Agent(serve("--sandbox", "landlock")), os.open(repo.path / "src/old/inner", os.O_RDONLY)
    agent.begin("rm -rf src/old; PAUSE")
    os.close(os.open("late", os.O_WRONLY | os.O_CREAT, dir_fd=inside))
    os.close(inside)
    assert agent.finish().ok
    wait_until(lambda: list(StateDirectories.of(str(repo.path)).worktree.glob("recovered/*/src/old/inner/late")))
