"""The change set that an overlay gives."""

import hashlib
import os
import shutil
import stat
import time
from pathlib import Path

import pytest

from pinfold.guard.changes import Kind
from pinfold.guard.decision import Code, Refusal
from support.cells import PYTHON, box_on, python, unconfined
from support.repo import Repo


@pytest.fixture
def box(repo):
    for name in ("lib/a.txt", "lib/deep/b.txt", "lib/deep/er/c.txt", "notes.txt"):
        repo.write(name, name)
    (repo.path / "lib/link").symlink_to("a.txt")
    with box_on(repo.path) as box:
        yield box


def after(tree, changes):
    """What `Repo.tree` would give once the changes are applied."""
    tree = dict(tree)
    for change in changes:
        assert (change.before is None) == (change.path not in tree), change
        tree.pop(change.path, None)
        if (entry := change.after) and entry.kind is Kind.FILE:
            content = Path(entry.source).read_bytes()
            assert entry.digest in ("", hashlib.sha256(content).hexdigest())
            tree[change.path] = (stat.S_IFREG | entry.mode, content)
        elif entry:
            is_link = entry.kind is Kind.SYMLINK
            tree[change.path] = (stat.S_IFLNK | 0o777, entry.target) if is_link else (stat.S_IFDIR | entry.mode, None)
    return tree


# Unlike mv, it has no way round a folder that can't be renamed.
RENAME = f"{PYTHON} -I -S -c 'import os, sys; os.rename(*sys.argv[1:])'"
COMMANDS = [
    "echo more >> notes.txt; echo new > src/new.py; chmod 755 src/app.py; chmod 700 lib",
    "rm -r lib",
    "rm -r lib; mkdir -p lib/deep; echo other > lib/deep/b.txt; printf lib/a.txt > lib/a.txt",
    "rm -r lib; echo file > lib",
    "rm notes.txt; mkdir notes.txt; echo x > notes.txt/x",
    "rm -r lib; ln -s src lib; ln -sf elsewhere notes.txt",
    "ln -sfn deep lib/link; ln notes.txt twin.txt",
    f"{RENAME} lib moved",
    f"{RENAME} lib/deep src/deep/; {RENAME} src lib/src",
    f"{RENAME} lib x; {RENAME} src lib; {RENAME} x src",
    f"cd lib && {RENAME} $PWD/deep ../deep",
    f"mkdir new; ln -s ../lib new/link; {RENAME} new/link/deep new/link/moved; {RENAME} lib new/lib",
    "mkdir -p build/a node_modules/b; echo 1 > build/a/o; echo 2 > 'odd, name: \n'; echo 3 > $(printf 'caf\\351')",
]


def test_the_changes_give_the_tree_that_the_command_gives_unconfined(repo, box, tmp_path):
    start = repo.tree()
    for number, command in enumerate(COMMANDS):
        twin = Repo(shutil.copytree(repo.path, tmp_path / f"twin{number}", symlinks=True))
        assert unconfined(command, twin.path).status == 0
        with box.cell() as cell:
            assert box.run_in(cell, command).status == 0, command
            so_far = cell.changes()
            cell.stop()
            assert cell.changes() == so_far
            assert after(start, cell.changes()) == twin.tree(), command
            assert not any(change.raced for change in cell.changes()), command
        assert repo.tree() == start


def test_what_ends_as_it_began_is_no_change(box):
    command = f": >> notes.txt; chmod 600 src/app.py; chmod 644 src/app.py; {RENAME} lib x; {RENAME} x lib; : > t; rm t"
    ran = box.run(command)
    assert (ran.status, ran.changes) == (0, {})


def test_a_touched_file_comes_with_equal_entries_and_its_new_time(box):
    change = box.run("touch -d @1000 notes.txt").changes["notes.txt"]
    assert change.before == change.after
    assert change.after.mtime_ns == 1000 * 10**9


def test_scratch_is_not_digested_and_a_rewrite_that_keeps_size_and_time_still_counts(repo, box):
    for name in ("build/same", "build/other"):
        os.utime(repo.write(name, "old"), (5, 5))
    changes = box.run("printf old > build/same; printf new > build/other; touch -d @5 build/*").changes
    assert list(changes) == ["build/other"]
    assert changes["build/other"].after.digest == ""


def test_git_objects_that_were_only_renewed_are_no_change(box):
    changes = box.run("touch .git/objects/*/*; echo x | git hash-object -w --stdin").changes
    (new,) = (change for change in changes.values() if change.after.kind is Kind.FILE)
    assert (new.before, new.after.digest) == (None, "")


def test_sources_are_readable_and_carry_no_marks_and_no_shared_content(repo, box):
    repo.write("fixed.txt", "x", 0o444)
    command = "touch fixed.txt; mkdir build shut; echo s > shut/f; chmod 0 shut/f shut; ln notes.txt build/alias"
    with box.cell() as cell:
        assert box.run_in(cell, f"{command}; echo more >> notes.txt").status == 0
        cell.changes()
        cell.stop()
        entries = {change.path: change.after for change in cell.changes()}
        assert (entries["shut"].mode, entries["shut/f"].mode, entries["fixed.txt"].mode) == (0, 0, 0o444)
        assert Path(entries["shut/f"].source).read_text() == "s\n"
        for source in (entry.source for entry in entries.values() if entry.kind is Kind.FILE):
            assert (os.listxattr(source), os.stat(source).st_nlink) == ([], 1)
            assert os.stat(source).st_mode & stat.S_IRUSR


def test_special_files_and_setuid_bits_are_reported(box):
    changes = box.run("mkfifo pipe; chmod u+s notes.txt").changes
    assert changes["pipe"].after.kind is Kind.SPECIAL
    assert changes["notes.txt"].after.mode & stat.S_ISUID


def test_a_command_cannot_forge_the_marks_of_the_overlay(box):
    forge = "import os\nopen('lib/new', 'w')\nos.setxattr('lib', 'user.overlay.opaque', b'y')"
    assert list(box.run(python(forge)).changes) == ["lib/new"]


@pytest.mark.parametrize(
    "command", ["echo more >> notes.txt", "sed -i s/n/m/ notes.txt", "rm notes.txt; : > notes.txt"]
)
def test_a_persons_edit_or_delete_of_the_same_file_is_a_race(repo, box, command):
    if command.startswith("rm"):
        repo.commit()

    def raced(meanwhile):
        repo.write("notes.txt", "notes")
        changes = box.run(f"sleep 0.02; {command}; mv README.md moved.md; : > new", meanwhile=meanwhile).changes
        return [path for path, change in changes.items() if change.raced]

    assert raced(lambda: repo.write("beside.txt", "theirs")) == []
    assert raced(lambda: repo.write("notes.txt", "theirs")) == ["notes.txt"]
    assert raced((repo.path / "notes.txt").unlink) == ["notes.txt"]


def test_a_persons_new_file_in_a_removed_folder_and_removal_of_a_changed_one_are_races(repo, box):
    changes = box.run("sleep 0.02; rm -r src", meanwhile=lambda: repo.write("src/theirs.py", "")).changes
    assert changes["src/theirs.py"].raced
    changes = box.run("sleep 0.02; echo x > lib/deep/b.txt", meanwhile=lambda: shutil.rmtree(repo.path / "lib")).changes
    assert changes["lib/deep/b.txt"].raced


def test_a_folder_with_a_secret_cannot_be_renamed_from_under_its_mask(repo, box):
    repo.write("lib/deep/.env", "hunter2")
    ran = box.run(f"{RENAME} lib moved; cat moved/deep/.env lib/deep/.env")
    assert "hunter2" not in ran.output
    assert ran.changes == {}


def test_a_tree_too_deep_to_keep_is_refused_and_still_removed(box):
    with pytest.raises(Refusal) as refused:
        box.run(python("import os\nfor _ in range(1500): os.mkdir('d'); os.chdir('d')"))
    assert refused.value.code is Code.TOO_LARGE
    deadline = time.monotonic() + 20
    while list(box.site.runtime.glob("cell-*/*/d")) + list(box.site.runtime.glob("cell-*/lifted-*")):
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.mark.parametrize("place", ["worktree", "worktree/src", "repo/src"])
def test_git_data_outside_the_root_is_overlaid_too(repo, tmp_path, place):
    repo.git("worktree", "add", "-q", str(tmp_path / "worktree"))
    start = repo.tree(git=True)
    with box_on(tmp_path / place) as box:
        ran = box.run("git branch side")
        assert ran.status == 0, ran.output
        assert ".git/refs/heads/side" in ran.changes
        assert box.run("git branch side", read_only=True).status != 0
        assert box.run(f"cat {repo.path}/README.md").status != 0
    assert repo.tree(git=True) == start


def test_another_calls_change_is_a_conflict_even_if_no_file_shows_it(repo, serve):
    """Here, the delete of a file that the command makes anew. An edit can hide too, behind ctime's coarse clock."""
    repo.write("notes.txt", "notes")
    server = serve()
    anew = "rm notes.txt; echo new > notes.txt; touch $TMPDIR/made; until [ -e $TMPDIR/go ]; do sleep 0.01; done"
    number = server.begin("run_shell", command=anew)
    assert server.sh("until [ -e $TMPDIR/made ]; do sleep 0.01; done; rm notes.txt").ok
    server.sh("touch $TMPDIR/go")
    assert (server.finish(number).code, repo.exists("notes.txt")) == ("conflict", False)


HOLD = """
import os, socket, sys
server = socket.create_server("\\0holder", family=socket.AF_UNIX)
print(flush=True)
(held,) = socket.recv_fds(server.accept()[0], 1, 1)[1]
print(flush=True)
sys.stdin.read()
open(f"/proc/self/fd/{held}", "w").write("unjudged")
"""
PASS = """
import os, socket
open("notes.txt", "w").write("judged")
(channel := socket.socket(socket.AF_UNIX)).connect("\\0holder")
socket.send_fds(channel, [b"!"], [os.open("notes.txt", os.{})])
"""


@pytest.mark.parametrize("mode", ["O_PATH", "O_WRONLY"])
def test_a_file_passed_to_another_command_cannot_change_once_it_is_judged(box, mode):
    with box.cell(background=True) as job, box.cell() as cell:
        holder = box.start(job, python(HOLD))
        holder.line()
        assert box.run_in(cell, python(PASS.format(mode))).status == 0
        holder.line()
        cell.stop()
        if mode == "O_WRONLY":
            with pytest.raises(Refusal, match="still holds"):
                cell.changes()
            assert holder.finish().status == 0  # the control: it can write, as long as nothing is judged
        else:
            (change,) = cell.changes()
            assert "Read-only file system" in holder.finish().output
            assert Path(change.after.source).read_text() == "judged"
