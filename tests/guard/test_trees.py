"""Whole directories come and go by one rename. Every file is still judged, and nobody's save is lost."""

import errno
import os
import random
from contextlib import ExitStack, closing

import pytest

from pinfold.connection import connect
from pinfold.guard import journal, replacing, trash, trees, writing
from pinfold.guard.call import Caller
from pinfold.guard.policy.loading import PolicyChoice
from pinfold.guard.worktree import Worktree
from pinfold.sandbox.namespaces import overlay
from pinfold.store.directories import StateDirectories
from support.server import wait_until

pytestmark = [pytest.mark.slow, pytest.mark.parametrize("tier", ["namespaces"], indirect=True)]
FILL = """
import os, sys
for number in range(int(sys.argv[2])):
    os.makedirs(f"{sys.argv[1]}/{number % 3}", exist_ok=True)
    open(f"{sys.argv[1]}/{number % 3}/{number}.txt", "w").write(f"file {number}")
"""


@pytest.fixture
def call(repo, tier):
    """Calls a tool in this process, so that a test can act at any step of the commit."""
    repo.write("fill.py", FILL)
    for number in range(12):
        repo.write(f"old/{number % 3}/{number}.txt", f"old {number}")
    with connect(str(repo.path), PolicyChoice()) as connection:
        yield lambda tool, **arguments: connection.gate.call(tool, arguments, Caller("tests"))


@pytest.fixture
def sh(call):
    return lambda command: call("run_shell", command=command)


@pytest.fixture
def state(repo):
    return StateDirectories.of(str(repo.path)).worktree


def before_each(monkeypatch, owner, name, act):
    original = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *given, **named: (act(*given), original(*given, **named))[1])


def recover(repo):
    with closing(Worktree(str(repo.path))) as worktree:
        worktree.recover()


def fail(*given):
    raise OSError(errno.EIO, "cut short")


def test_a_tree_comes_and_goes_whole_and_both_can_be_undone(repo, call, sh, state, monkeypatch):
    start, single = repo.tree(), []
    before_each(monkeypatch, writing, "_place", lambda _, staged, change, *more: single.append(change.path))
    before_each(monkeypatch, writing, "_remove", lambda _, staged, change, *more: single.append(change.path))
    assert not sh("python -S fill.py made 210; mv old/0/0.txt made/0; ln -s 0 made/link; mkdir made/empty").is_error
    filled = repo.tree()
    assert repo.read("made/2/209.txt") == "file 209" and repo.read("made/0/0.txt") == "old 0"
    assert not [it for it in ("made", "made/0", "made/0/0.txt") if os.listxattr(repo.path / it)]
    os.link(repo.path / "made/1/1.txt", other_name := repo.path.parent / "other name")
    assert not sh("rm -r made").is_error and not repo.exists("made")
    assert single == ["old/0/0.txt"]
    wait_until(lambda: not os.listdir(state / "trash"))
    other_name.write_text("changed through a hard link")
    assert not call("undo").is_error and repo.tree() == filled
    assert not call("undo").is_error and repo.tree() == start


def test_removed_files_come_back_whether_or_not_they_fitted_in_memory(repo, call, sh, monkeypatch):
    monkeypatch.setattr(overlay, "_MOST_IN_MEMORY", 2**17)
    for number, size in enumerate((0, 1, 2**16 - 1, 2**16, 2**16, 2**16 + 1, 2**19)):
        (repo.path / f"old/{number}.bin").write_bytes(random.Random(number).randbytes(size))
    start = repo.tree()
    assert not sh("rm -r old").is_error and not repo.exists("old")
    assert not call("undo").is_error and repo.tree() == start


def test_one_file_among_many_is_still_judged(repo, sh):
    start, fill = repo.tree(), "python -S fill.py made 210; python -S -c"
    for code, act in [
        ("secret_path", "open('made/2/z.pem', 'w')"),
        ("protected_path", "open('made/2/lefthook.yml', 'w')"),
        ("effect_too_high", "import os; os.chmod('made/2/98.txt', 0o4755)"),
        ("secret_content", "open('made/2/98.txt', 'w').write('ghp' + '_' + 'aB3dE6gH9jK2' * 3)"),
        ("secret_content", "open('made/2/ghp' + '_' + 'aB3dE6gH9jK2' * 3, 'w')"),
    ]:
        assert sh(f'{fill} "{act}"').facts.get("code") == code
        assert repo.tree() == start


def test_what_is_dropped_does_not_ride_along(repo, sh):
    plant = "import os; open('node_modules/1/lefthook.yml', 'w'); os.mkfifo('node_modules/2/pipe')"
    result = sh(f'python -S fill.py node_modules 210; python -S -c "{plant}"')
    assert result.facts["dropped"] == ["node_modules/1/lefthook.yml", "node_modules/2/pipe"]
    assert len(list(repo.path.glob("node_modules/*/*"))) == 210
    repo.write("node_modules/1/lefthook.yml", "the owner's")
    assert not sh("python -S -c 'import shutil; shutil.rmtree(\"node_modules\")'").is_error
    assert [path.name for path in repo.path.glob("node_modules/**/*")] == ["1", "lefthook.yml"]


def test_modes_that_close_a_directory_or_a_file_are_kept(repo, sh):
    assert not sh("python -S fill.py made 12; chmod 200 made/0/0.txt; chmod 500 made/1").is_error
    assert [(repo.path / it).stat().st_mode & 0o777 for it in ("made/0/0.txt", "made/1")] == [0o200, 0o500]


@pytest.mark.parametrize("how", ["in place", "by rename", "held open"])
def test_a_save_just_before_the_tree_goes_stays(repo, sh, monkeypatch, how):
    file, expected = repo.path / "old/1/4.txt", repo.tree()
    monkeypatch.setattr(replacing, "_WAIT_FOR_WRITER_S", 0)
    with ExitStack() as held:

        def save(*given):
            if how == "held open":
                held.callback(print, "new 4", end="", flush=True, file=held.enter_context(open(file, "r+")))
            else:
                repo.write("spare" if how == "by rename" else "old/1/4.txt", "new 4").rename(file)

        before_each(monkeypatch, trash.Trash, "take", save)
        assert sh("rm -r old").facts.get("code") == "conflict"
    assert repo.tree() == expected | {"old/1/4.txt": (file.stat().st_mode, b"new 4")}


def test_a_file_added_just_before_the_tree_goes_or_comes_stays(repo, sh, monkeypatch):
    before_each(monkeypatch, trash.Trash, "take", lambda *given: repo.write("old/1/owner.txt", "owner"))
    before_each(monkeypatch, writing, "_moved_whole", lambda *given: repo.write("made/owner.txt", "owner"))
    assert not sh("rm -r old; python -S fill.py made 12").is_error
    assert [path.name for path in repo.path.glob("old/**/*")] == ["1", "owner.txt"]
    assert repo.read("made/owner.txt") == "owner" and len(list(repo.path.glob("made/*/*"))) == 12


def test_a_save_from_inside_the_removed_tree_is_set_aside(repo, sh, state, monkeypatch):
    with ExitStack() as held:
        held.callback(os.close, inside := os.open(repo.path / "old/1", os.O_RDONLY))

        def save(place, keep_at):
            with open(os.open("late.txt", os.O_WRONLY | os.O_CREAT, dir_fd=inside), "w") as file:
                file.write("owner")

        before_each(monkeypatch, trash, "_delete_all_but_late", save)
        assert not sh("rm -r old").is_error
        wait_until(lambda: not os.listdir(state / "trash"))
    assert [path.read_text() for path in state.glob("recovered/*/old/1/late.txt")] == ["owner"]


def test_a_crash_puts_the_tree_back_with_what_was_saved_before_and_since(repo, sh, monkeypatch):
    start = repo.tree()
    with monkeypatch.context() as patches:
        patches.setattr(journal.Journal, "_roll_back", fail)  # as if the server had been killed
        patches.setattr(trees.Tree, "is_at", lambda *given: True)
        before_each(patches, trash.Trash, "take", lambda *given: repo.write("old/2/unseen.txt", "before"))
        before_each(patches, writing, "_set_directory_mode", fail)
        assert sh("rm -r old; python -S fill.py made 12").is_error
    assert repo.exists("made") and not repo.exists("old")
    repo.write("old/1/4.txt", "since")
    recover(repo)
    assert (repo.read("old/2/unseen.txt"), repo.read("old/1/4.txt")) == ("before", "since")
    assert {path.read_text() for path in repo.path.glob("old/1/4.txt.recovered-*")} == {"old 4"}
    others = {name: it for name, it in repo.tree().items() if "4.txt" not in name and "unseen" not in name}
    assert others == {name: it for name, it in start.items() if "4.txt" not in name}


def test_a_later_rollback_does_not_bring_back_a_tree_that_was_removed_for_good(repo, sh, state, monkeypatch):
    with monkeypatch.context() as patches:
        before_each(patches, trash.Trash, "empty", lambda _: repo.exists("old") or fail())
        assert not sh("rm -r old").is_error
    assert os.listdir(state / "removed")
    before_each(monkeypatch, writing, "_place", fail)
    assert sh("touch new").is_error and not repo.exists("old")
    wait_until(lambda: not os.listdir(state / "trash"))


def test_with_the_state_on_another_filesystem_each_file_is_copied(repo, call, sh, monkeypatch):
    def refuse(*given):
        if any(str(name).startswith(os.environ["PINFOLD_STATE_DIR"]) for name in given[-2:]) and (
            not all(str(name).startswith("/") for name in given[-2:])
        ):
            raise OSError(errno.EXDEV, "another filesystem")

    start = repo.tree()
    before_each(monkeypatch, os, "rename", refuse)
    before_each(monkeypatch, replacing, "_rename_to_new", refuse)
    assert not sh("rm -r old; python -S fill.py made 12").is_error
    assert not repo.exists("old") and repo.read("made/2/11.txt") == "file 11"
    assert not call("undo").is_error and repo.tree() == start


def test_an_undo_from_a_pack_makes_no_client_load_a_secret(repo, call, sh):
    repo.write("old/CLAUDE.md", "@../notes.md\n")
    for number in range(100):
        repo.write(f"old/more/{number}", str(number))
    removal = sh("rm -r old")
    repo.write(".env", "TOKEN=only-for-this-test\n")
    repo.write("notes.md", "@.env\n")
    assert call("undo", receipt=removal.facts["receipt"]).facts.get("code") == "secret_path" and not repo.exists("old")


def test_many_files_are_synced_before_they_replace_others_and_before_an_undo_ends(repo, call, sh, monkeypatch):
    synced, names = set(), [f"{number % 3}/{number}.txt" for number in range(40)]
    for name in names:
        repo.write(f"made/{name}", "old")
    before_each(monkeypatch, os, "fsync", lambda descriptor: synced.add(os.fstat(descriptor).st_ino))

    def require_synced(directory, staged, *given):
        assert os.lstat(staged, dir_fd=directory).st_ino in synced

    before_each(monkeypatch, replacing, "replace", require_synced)
    assert not sh("python -S fill.py made 40").is_error and repo.read("made/0/39.txt") == "file 39"
    assert not sh("rm -r made").is_error
    synced.clear()
    assert not call("undo").is_error
    assert {(repo.path / "made" / name).stat().st_ino for name in (*names, "", "0", "..")} <= synced
