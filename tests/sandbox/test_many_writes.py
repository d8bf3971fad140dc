"""The broker's short cuts for a command that writes many files. Each must decide and recover as the long way does."""

import errno
import os
import random
import signal
import sys
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from pinfold.store.directories import StateDirectories
from pinfold.store.write_logs import Header, Phase, State, Step, WriteLog
from support.cells import box_on, python, unconfined
from support.pausing import VIOLATION, Agent
from support.server import wait_until

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="Landlock is Linux's")]

FILL = """
import os, sys
def fill(top, count=150):
    os.makedirs(top, exist_ok=True)
    for number in range(count):
        with open(f"{top}/file{number}.js", "w") as file:
            file.write(str(number))
"""


@pytest.fixture
def box(repo):
    with box_on(repo.path, "landlock") as box:
        yield box


@pytest.fixture
def agent(serve, repo):
    repo.write(".git/info/exclude", "node_modules\n")
    repo.write("fill.py", FILL + "fill(sys.argv[1])")
    return lambda: Agent(serve("--sandbox", "landlock"))


def test_a_files_siblings_lend_it_no_right(box, repo):
    box.policy('[paths]\nprotect = ["src/file_kept.js"]')
    os.link(repo.write(".env", "A=1"), repo.path / "src/alias.js")
    repo.write("src/file_kept.js", "kept")
    names = ["file_kept.js", "alias.js", ".envrc", "Jenkinsfile.", "new.pem", ".GIT"]
    code = f"""{FILL}
fill("src")
for name in {names}:
    try: open(f"src/{{name}}", "w")
    except OSError as error: print(error.errno)
try: os.remove("src/alias.js")
except OSError as error: print(error.errno)
"""
    ran = box.run(python(code))
    assert ran.output.split() == [str(errno.EACCES)] * (len(names) + 1) and len(ran.changes) == 150
    assert (repo.read("src/file_kept.js"), repo.read(".env")) == ("kept", "A=1")
    assert unconfined(python(code), repo.path).output == repo.read(".env") == ""


@pytest.mark.parametrize(
    "rules",
    [
        "",
        'write = ["src/*", "docs/**/*.md", "!src/b"]',
        'protect = ["src/*/*", "node_modules/a/", "b"]\nsecrets = ["a.js", "docs/**"]',
        'scratch = ["src/*.js", "!node_modules/b/", "*.md"]',
    ],
)
def test_remembered_permits_are_the_fresh_ones(box, repo, monkeypatch, rules):
    from pinfold.sandbox.landlock.permits import Permits
    from pinfold.sandbox.landlock.places import Place

    monkeypatch.setattr(box.site.git, "ignored", lambda paths: {it for it in paths if "node_modules" in it})
    box.policy(f"[paths]\n{rules}")
    directories = ["src", "docs", "node_modules", ".git", ".claude", "build", "a", "b"]
    names = ["a", "b", "c", "app.py", "a.js", "b.js", "x.md", "x.pyc", ".env", "X.PEM", "b.", "AGENTS.md", "HEAD", "é"]
    rng, status = random.Random(rules), os.stat(repo.path / "README.md")

    def answers(permits, path):
        old, new = Place(-1, "", status, path), Place(-1, "", None, path)
        logged = [permits.is_logged(path, False, goes=goes) for goes in (False, True)]
        return permits.may_change(old), permits.may_put(old), permits.may_put(new), logged

    with box.cell(writes_git=True) as cell:
        seasoned = Permits(box.site, cell.spec, cell.ledger, is_git=True)
        for _ in range(700):
            path = "/".join([*rng.choices(directories, k=rng.randrange(3)), rng.choice(names)])
            fresh = Permits(box.site, cell.spec, cell.ledger, is_git=True)
            assert answers(seasoned, path) == answers(fresh, path), path
        assert set(seasoned._free_in.values()) == {False, True}


@pytest.mark.parametrize("is_old_kernel", [False, True])
def test_new_files_are_as_the_kernel_would_make_them(box, tmp_path, monkeypatch, is_old_kernel):
    from pinfold.sandbox.landlock import broker

    if is_old_kernel:
        monkeypatch.setattr(broker, "_ADDFD_FLAG_SEND", 1 << 30)  # which this kernel doesn't know either
        monkeypatch.setattr(broker.Callers, "short_text", lambda *_: None)
    code = """
import fcntl, os, subprocess
for number, mask in enumerate([0o022, 0o077, 0, 0o027] * 5):
    os.umask(mask)
    flags = (0, os.O_NONBLOCK, os.O_APPEND)[number % 3]
    file = os.open("./" * 20 * number + f"f{number}", os.O_WRONLY | os.O_CREAT | flags, (0o666, 0o777)[number % 2])
    print(file, os.fstat(file).st_mode, fcntl.fcntl(file, fcntl.F_GETFL) & (os.O_NONBLOCK | os.O_APPEND))
    os.write(file, b"#!/bin/sh\\n")
    os.close(file)
    number % 2 or os.chmod(f"f{number}", 0o700)
    os.mkdir(f"d{number}", (0o777, 0o550)[number % 2])
    print(os.stat(f"d{number}").st_mode)
    subprocess.run([f"./f{number}"], check=True)
"""
    (control := tmp_path / "control").mkdir()
    ran = box.run(python(code))
    assert (ran.status, ran.output) == (0, unconfined(python(code), control).output)


def test_making_a_directory_fails_as_the_kernel_would_have_it(box, repo):
    (repo.path / "dangling").symlink_to("none")
    (repo.path / "linked").symlink_to("src")
    code = """
import os
for path in "src", "src/", "src/.", "src/..", "", "/", "README.md", "README.md/a", "dangling", "linked", "none/a":
    try: os.mkdir(path)
    except OSError as error: print(error.errno)
"""
    ran = box.run(python(code))
    assert ran.output == unconfined(python(code), repo.path).output and len(ran.output.split()) == 11


def test_the_copies_that_part_hard_links_count_as_written(box, repo):
    box.policy("[limits]\nwritten_bytes = 2500000")
    repo.write("node_modules/large", "x" * 1_000_000)
    for number in range(5):
        os.link(repo.path / "node_modules/large", repo.path / f"node_modules/{number}")
    ran = box.run(python("import os\nfor number in range(5): os.chmod(f'node_modules/{number}', 0o755)"))
    assert (repo.path / "node_modules/large").stat().st_nlink == 4 and os.strerror(errno.EDQUOT) in ran.output


def test_the_copies_that_stand_for_hard_links_count_as_written(box, repo):
    box.policy("[limits]\nwritten_bytes = 2500000")
    repo.write("src/large", "x" * 1_000_000)
    code = "import os\nfor number in range(5): os.link('src/large', f'src/{number}')"
    ran = box.run(python(code))
    assert list(ran.changes) == ["src/0", "src/1"] and os.strerror(errno.EDQUOT) in ran.output


def test_only_a_mode_that_is_set_already_passes_unchecked(box, repo):
    repo.write(".envrc", "", 0o644)
    code = """
import os
for path, mode in (".envrc", 0o644), ("README.md", 0o755), (".envrc", 0o755):
    os.fchmod(os.open(path, os.O_RDONLY), mode)
    print(path, flush=True)
"""
    ran = box.run(python(code))
    assert ran.output.split()[:2] == [".envrc", "README.md"] and "PermissionError" in ran.output
    assert list(ran.changes) == ["README.md"] and os.stat(repo.path / ".envrc").st_mode & 0o777 == 0o644


@pytest.mark.parametrize("top", ["src/made", "node_modules"])
@pytest.mark.parametrize("is_killed", [False, True])
def test_only_the_owners_saves_outlive_a_folder_that_is_taken_back(repo, agent, top, is_killed):
    one, before = agent(), repo.tree()
    one.begin(f"python -S fill.py {top}; python -S fill.py {top}/inner; PAUSE; {VIOLATION}")
    repo.write(f"{top}/notes", "new")
    os.replace(repo.write("swap", "renamed over"), repo.path / top / "file140.js")
    if is_killed:
        one.kill()
        agent()
    else:
        assert one.finish().is_error
    assert {it.name: it.read_text() for it in (repo.path / top).iterdir()} == {
        "notes": "new",
        "file140.js": "renamed over",
    }
    unconfined(["rm", "-r", top], repo.path)
    assert repo.tree() == before


def test_a_kill_in_the_middle_of_the_work_leaves_nothing_of_it(repo, agent):
    unconfined(python(FILL + "fill('src/old')"), repo.path)
    repo.write("churn.py", FILL + "for number in range(500): fill(f'src/made/{number}')")
    one, before = agent(), repo.tree()
    one.begin_until("rm -r src/old && python -S churn.py", (repo.path / "src/made/1").exists)
    one.kill()
    agent()
    assert repo.tree() == before


def test_a_large_removal_can_be_undone_once_its_log_has_gone(repo, agent):
    unconfined(python(FILL + "fill('src/old')"), repo.path)
    one, before, state = agent(), repo.tree(), StateDirectories.of(str(repo.path)).worktree
    assert one.sh("rm -r src/old").ok and not os.listdir(state / "writes")
    wait_until(lambda: not os.listdir(state / "trash"))
    assert one.call("undo").ok and repo.tree() == before


@pytest.mark.parametrize("is_by_rename", [False, True])
def test_a_save_just_before_a_removal_stays(box, repo, monkeypatch, is_by_rename):
    put = WriteLog.put

    def put_and_save(log, path, step):
        put(log, path, step)
        if step.phase is Phase.ACTING:
            os.replace(repo.write("swap" if is_by_rename else path, "the owner's save"), repo.path / path)

    monkeypatch.setattr(WriteLog, "put", put_and_save)
    with box.cell() as cell:
        box.run_in(cell, "rm README.md")
        assert "someone else changed" in str(cell.interrupted) and cell.changes() == []
    assert repo.read("README.md") == "the owner's save"


def test_a_file_that_can_not_be_moved_into_the_log_is_saved_all_the_same(box, repo, monkeypatch):
    def rename(old, new, real=os.rename, **directories):
        if "src_dir_fd" in directories:
            raise OSError(errno.EXDEV, "another mount")
        real(old, new, **directories)

    monkeypatch.setattr(os, "rename", rename)
    with box.cell() as cell:
        assert box.run_in(cell, "rm README.md").status == 0
        (change,) = cell.changes()
        assert (change.after, Path(change.before.source).read_text()) == (None, "# App\n")


def test_a_write_into_the_last_of_many_files_is_noticed(repo, agent):
    one = agent()
    one.begin("python -S fill.py src/made; { echo command; PAUSE; } >> src/made/log")
    with open(repo.path / "src/made/log", "a") as log:
        log.write("owner\n")
    assert one.finish().code == "conflict"
    assert (os.listdir(repo.path / "src/made"), repo.read("src/made/log")) == (["log"], "command\nowner\n")


def test_a_command_that_was_alone_sees_a_later_ones_claim(box, repo):
    with box.cell() as first, box.cell() as second:
        assert box.run_in(first, "echo a > a; echo b > b").status == box.run_in(second, "rm README.md").status == 0
        box.run_in(first, "echo first > README.md")
        assert "another command" in str(first.interrupted) and not repo.exists("README.md")


def test_a_secret_that_appears_among_many_files_stops_the_command(repo, agent):
    repo.write("churn.py", FILL + "for number in range(500): fill(f'src/made/{number}')")
    one = agent()
    one.begin_until("python -S churn.py", (repo.path / "src/made/1").exists)
    repo.write("src/.env", "A=1")
    assert "appeared in sight" in one.finish().text and not repo.exists("src/made")


def test_every_step_is_read_back_as_it_was_put(repo):
    rng = random.Random(0)

    def text():
        return "".join(rng.choices('a/"\\\n\0é\udcff\U0001f600', k=rng.randrange(6)))

    def state():
        return rng.choice([None, State(*(rng.randrange(-1, 2**63) for _ in range(4)), text(), -1, 7)])

    with closing(WriteLog.create(StateDirectories.of(str(repo.path)), Header(3, policy="p"))) as log:
        for number in range(300):
            before, truths = state(), rng.choices([False, True], k=2)
            left, phase = rng.choice([before, state()]), rng.choice(list(Phase))
            log.put(text(), Step(number, truths[0], phase, before, left, truths[1], rng.choice(["", "ab12"]), text()))
        with closing(WriteLog.open(log.directory)) as read:
            read.catch_up()
            assert (read.header, read.steps) == (log.header, log.steps)


def test_a_file_with_a_removed_ones_inode_is_watched_anew(repo, agent):
    one = agent()
    one.begin("{ rm src/temporary; } > src/temporary; { echo command; PAUSE; } >> src/log")
    with open(repo.path / "src/log", "a") as log:
        log.write("owner\n")
    assert (one.finish().code, repo.read("src/log")) == ("conflict", "command\nowner\n")


@pytest.mark.parametrize("target", ["README.md", "new.md"])
@pytest.mark.parametrize("is_by_rename", [False, True])
def test_a_save_just_before_a_rename_over_the_file_stays(box, repo, monkeypatch, target, is_by_rename):
    repo.write("src/draft", "draft")
    put = WriteLog.put

    def put_and_save(log, path, step):
        put(log, path, step)
        if (path, step.phase) == ("src/draft", Phase.ACTING):
            os.replace(repo.write("swap" if is_by_rename else target, "the owner's save"), repo.path / target)

    monkeypatch.setattr(WriteLog, "put", put_and_save)
    with box.cell() as cell:
        box.run_in(cell, python(f"import os; os.rename('src/draft', '{target}')"))
        assert repo.read(target) == "the owner's save" and repo.read("src/draft") == "draft"
        assert "someone else changed" in str(cell.interrupted) and cell.changes() == []
    assert not list(repo.path.glob(".pinfold-*"))


@pytest.mark.parametrize("can_swap", [False, True])
def test_a_program_may_rename_over_a_file_that_it_is_writing(box, repo, monkeypatch, can_swap):
    from pinfold.sandbox.landlock import renaming

    if not can_swap:
        monkeypatch.setattr(renaming, "renameat2", lambda *_: False)
    ran = box.run("{ echo old; echo new > a; mv a src/b; mv src/b README.md; echo late; } > README.md")
    assert (ran.status, list(ran.changes), repo.read("README.md")) == (0, ["README.md"], "new\n")
    assert not (ran.changes["README.md"].raced or list(repo.path.glob(".pinfold-*")))


@pytest.mark.parametrize("act", ["open(NAME, 'w')", "os.mkdir(NAME)", "os.mkfifo(NAME)"])
@pytest.mark.parametrize("place", ["src", "/tmp"])
def test_a_program_that_is_killed_as_it_makes_an_entry_leaves_none(box, repo, monkeypatch, caplog, act, place):
    from pinfold.sandbox.landlock import broker

    umask, errors = broker.Request.umask, []

    def kill_first(call):
        os.kill(call.pid, signal.SIGKILL)
        wait_until(lambda: call.status("State") == "Z")
        try:
            return umask(call)
        except OSError as error:
            errors.append(error.errno)
            raise

    monkeypatch.setattr(broker.Request, "umask", kill_first)
    # The parent reaps nothing, and its own call waits for the broker to finish with the child's.
    code = f"""
import os
NAME = "{place}/half-made"
if not (child := os.fork()): {act}
os.waitid(os.P_PID, child, os.WEXITED | os.WNOWAIT)
try: os.rmdir(NAME)
except OSError as error: print(error.errno)
"""
    ran = box.run(python(code))
    assert (ran.output, ran.changes, errors, caplog.text) == (f"{errno.ENOENT}\n", {}, [errno.ESRCH], "")


def test_an_import_that_another_call_adds_binds_a_job_at_once(box, repo, monkeypatch):
    from pinfold.sandbox.landlock.background import JobPermits
    from pinfold.sandbox.landlock.places import Place

    imported, place = set(), Place(-1, "notes.md", None, "notes.md")
    with box.cell(background=True) as cell:
        monkeypatch.setattr(type(cell.spec.oversight), "imported", lambda _: frozenset(imported))
        permits = JobPermits(box.site, cell.spec, cell.ledger)
        assert permits.may_put(place)
        imported.add("notes.md")
        assert not permits.may_put(place)


def test_a_save_while_a_hard_linked_file_is_copied_stays(box, repo, monkeypatch):
    from pinfold.sandbox.landlock import writes

    def copy_and_save(*arguments, real=writes.duplicate, **options):
        real(*arguments, **options)
        os.replace(repo.write("swap", "the owner's save"), repo.path / "README.md")

    os.link(repo.path / "README.md", repo.path / "alias.md")
    monkeypatch.setattr(writes, "duplicate", copy_and_save)
    with box.cell() as cell:
        box.run_in(cell, "echo command > README.md")
        assert (repo.read("README.md"), repo.read("alias.md")) == ("the owner's save", "# App\n")
        assert "someone else changed" in str(cell.interrupted) and not list(repo.path.glob(".pinfold-*"))


@pytest.mark.parametrize("is_swapped", [False, True])
def test_a_crash_in_the_middle_of_a_rename_is_rolled_back(repo, agent, is_swapped):
    repo.write("src/draft", "draft")
    before = repo.tree()
    server = f"""
import os, sys
from pinfold.sandbox.landlock import renaming
from support.cells import box_on, python
def crash(*arguments, real=renaming.renameat2):
    {is_swapped} and real(*arguments)
    os._exit(7)
renaming.renameat2 = crash
with box_on(sys.argv[1], "landlock") as box:
    box.run(python("import os; os.rename('src/draft', 'README.md')"))
"""
    crashed = unconfined([sys.executable, "-c", server, str(repo.path)], Path(__file__).parents[1])
    assert crashed.status == 7 and not repo.exists("src/draft")
    agent()
    assert repo.tree() == before


@pytest.mark.parametrize("has_other_writer", [False, True])
def test_a_redirect_that_is_closed_as_the_command_stops_stays_its_own(box, repo, monkeypatch, has_other_writer):
    from pinfold.sandbox.landlock import open_files

    def probe_then_close(path, real=open_files._status_if_closed):
        try:
            return real(path)
        finally:
            if cell.ledger._ended and given:
                os.close(given.pop())

    with box.cell() as cell, ExitStack() as others:
        given = [cell.open(f"{repo.path}/src/log", os.O_WRONLY | os.O_CREAT)]
        os.write(given[0], b"command")
        if has_other_writer:
            others.enter_context(open(repo.path / "src/log", "a"))
        monkeypatch.setattr(open_files, "_status_if_closed", probe_then_close)
        cell.stop()
        assert [(it.path, it.raced) for it in cell.changes()] == [("src/log", has_other_writer)]
