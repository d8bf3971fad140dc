"""The owner's editor and git take no lock of Pinfold's, and may act at any moment of a commit."""

import os
import sys
from contextlib import closing, suppress

import pytest

from pinfold.guard import replacing
from pinfold.guard.changes import Change, Entry, Kind
from pinfold.guard.root import Root
from pinfold.guard.worktree import Worktree
from pinfold.guard.writing import write_changes
from pinfold.store.blobs import digest_of
from support.server import wait_until

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs renameat2 and leases")
NEW = Entry(Kind.FILE, 0o644, digest_of(b"agent"), size=5, source=b"agent")


@pytest.fixture
def worktree(repo):
    with closing(Worktree(str(repo.path))) as worktree:
        yield worktree


@pytest.mark.parametrize("after", [NEW, None], ids=["replace", "remove"])
@pytest.mark.parametrize("by_rename", [False, True])
def test_a_save_between_the_last_look_and_the_rename_stays(repo, worktree, monkeypatch, after, by_rename):
    repo.write("file", "first")
    change, look = Change("file", worktree.root.entry("file"), after), replacing._require

    def look_then_save(directory, name, *more):
        look(directory, name, *more)
        if name == "file":
            repo.write("spare" if by_rename else "file", "owner").rename(repo.path / "file")

    monkeypatch.setattr(replacing, "_require", look_then_save)
    with pytest.raises(replacing.Overtaken):
        write_changes(worktree.root, [change], guarded={"file"})
    assert repo.read("file") == "owner" and not repo.exists(worktree.root.staging_name)
    write_changes(worktree.root, [change])
    assert not repo.exists("file") or repo.read("file") == "agent"


def test_two_roots_that_share_a_directory_keep_their_contents_apart(repo, worktree, monkeypatch, tmp_path):
    """As linked worktrees share `refs/heads`, where one branch must not get the other's commit."""
    for name in ("ours", "theirs"):
        repo.write(f"shared/{name}", "first")
    (source := tmp_path / "source").write_text("other")
    theirs, replace = Entry(Kind.FILE, 0o644, digest_of(b"other"), size=5, source=str(source)), replacing.replace

    def after_the_other_server(*given, **how):
        monkeypatch.setattr(replacing, "replace", replace)
        with closing(Root(str(repo.path / "shared"))) as other:
            write_changes(other, [Change("theirs", other.entry("theirs"), theirs)], move=True, guarded={"theirs"})
        with suppress(FileNotFoundError):
            replace(*given, **how)

    monkeypatch.setattr(replacing, "replace", after_the_other_server)
    change = Change("shared/ours", worktree.root.entry("shared/ours"), NEW)
    write_changes(worktree.root, [change], guarded={change.path})
    assert (repo.read("shared/ours"), repo.read("shared/theirs")) == ("agent", "other")


def test_a_file_made_at_the_last_moment_stays(repo, worktree):
    repo.write("file", "owner")
    with pytest.raises(replacing.Overtaken):
        write_changes(worktree.root, [Change("file", None, NEW)], guarded={"file"})
    assert repo.read("file") == "owner"


@pytest.mark.slow
def test_a_file_that_another_program_is_writing_is_not_replaced(repo, serve):
    server = serve()
    with open(repo.path / "log", "a") as log:
        reply = server.call("append_line", path="log", line="agent")
        log.write("owner\n")
    assert repo.read("log") == "owner\n"
    assert reply.code == "conflict" and "open for writing" in reply.text
    assert server.call("append_line", path="log", line="agent").ok


@pytest.mark.slow
def test_a_ref_that_the_owners_git_has_locked_is_not_moved(repo, start):
    server = start()
    made = server.sh("git commit -q --allow-empty -m Agent")
    head, lock = repo.git("rev-parse", "HEAD"), repo.write(".git/refs/heads/main.lock", "")
    reply = server.call("undo", receipt=made.meta["receipt"])
    assert repo.git("rev-parse", "HEAD") == head and lock.exists()
    assert reply.code == "conflict" and "main.lock" in reply.text
    lock.unlink()
    assert server.call("undo").ok and repo.git("rev-parse", "HEAD") != head
    assert not list(repo.path.glob(".git/**/*.lock"))


@pytest.mark.parametrize("tier", ["namespaces"], indirect=True)
def test_a_ref_that_was_moved_and_packed_meanwhile_stays(repo, start, worktree):
    repo.git("branch", "topic")
    repo.git("pack-refs", "--all")
    repo.git("config", "core.logAllRefUpdates", "false")
    (repo.path / ".git/logs/refs/heads/topic").unlink()
    repo.commit("Second")
    server, home = start(), worktree.directories.worktree / "home"
    command = "git branch -f topic main && touch ~/began; until [ -e ~/go ]; do sleep 0.01; done"
    number = server.begin("run_shell", command=command)
    wait_until((home / "began").exists)
    owners = repo.git("commit-tree", "-m", "Owner", "-p", "topic", "HEAD^{tree}")
    repo.git("update-ref", "refs/heads/topic", owners)
    repo.git("pack-refs", "--all")
    (home / "go").touch()
    assert server.finish(number).code == "conflict" and repo.git("rev-parse", "topic") == owners


def test_a_recovery_keeps_what_the_owner_did_since_and_frees_only_its_own_locks(repo, worktree):
    repo.write("moved", "the only copy")
    with worktree.lock():
        old, index = worktree.root.entry("moved"), worktree.root.entry(".git/index")
        worktree.blobs.save(old.source)
        changes = [Change("moved", old, None), Change("target", None, old), Change(".git/index", index, NEW)]
        worktree.change_sets.add(1, changes, 0, [""])
    os.rename(repo.path / "moved", repo.path / "target")
    os.symlink(f"held by pinfold for {worktree.directories.worktree.name}", repo.path / ".git/index.lock")
    repo.write("moved", "the owner's")
    repo.write(".git/HEAD.lock", "")
    worktree.recover()
    assert [path.read_text() for path in sorted(repo.path.glob("moved*"))] == ["the owner's", "the only copy"]
    assert not repo.exists("target") and not repo.exists(".git/index.lock") and repo.exists(".git/HEAD.lock")


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["cancelled", "killed", "finished"])
def test_a_line_added_while_a_command_has_the_file_open_stays(repo, start, worktree, ending):
    repo.write("log", "first\n")
    server, home = start(), worktree.directories.worktree / "home"
    command = "{ echo agent; touch ~/began; until [ -e ~/go ]; do sleep 0.01; done; } >> log"
    number = server.begin("run_shell", command=command)
    wait_until((home / "began").exists)
    with open(repo.path / "log", "a") as log:
        log.write("owner\n")
    if ending == "finished":
        (home / "go").touch()
        assert server.finish(number).code == "conflict"
    else:
        server.cancel(number) if ending == "cancelled" else server.process.kill()
    server.close()
    start().call("undo", receipt=1)
    assert repo.read("log").replace("agent\n", "") == "first\nowner\n"


@pytest.mark.slow
def test_a_move_that_is_taken_back_loses_nothing_when_its_source_was_made_anew(repo, start, worktree):
    repo.write("notes", "the only copy\n")
    server, home = start(), worktree.directories.worktree / "home"
    command = "mv notes moved; touch ~/began; until [ -e ~/go ]; do sleep 0.01; done"
    number = server.begin("run_shell", command=command)
    wait_until((home / "began").exists)
    with open(repo.path / "notes", "a") as notes:
        notes.write("owner\n")
    (home / "go").touch()
    assert server.finish(number).code == "conflict" and not repo.exists("moved")
    assert sorted(line for path in repo.path.glob("notes*") for line in path.read_text().splitlines()) == [
        "owner",
        "the only copy",
    ]


def test_replaced_files_leave_no_name_and_are_let_go(repo, worktree):
    def held():
        files = []
        for number in os.listdir("/proc/self/fd"):
            with suppress(FileNotFoundError):
                files.append(os.readlink(f"/proc/self/fd/{number}"))
        return [file for file in files if worktree.root.staging_name in file]

    names = [repo.write(f"file{number}", "first").name for number in range(20)]
    write_changes(worktree.root, [Change(name, worktree.root.entry(name), NEW) for name in names], guarded=names)
    assert {repo.read(name) for name in names} == {"agent"} and not repo.exists(worktree.root.staging_name)
    assert len(held()) <= 1
    wait_until(lambda: not held())
