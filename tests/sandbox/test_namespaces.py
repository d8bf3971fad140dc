"""What a program can see and do in the `namespaces` tier."""

import os
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from pinfold.guard.decision import Effect
from pinfold.guard.globs import PathSet, literal
from pinfold.guard.invocation import Grant
from pinfold.launcher import linux
from pinfold.sandbox.namespaces.layout import lay_out
from pinfold.sandbox.view import View
from support.cells import NETWORK, box_on, python, unconfined
from support.repo import Repo
from support.server import wait_until

TRACE = "import ctypes; print(ctypes.CDLL(None).ptrace(0x4206, {}, 0, 0))"  # PTRACE_SEIZE


@pytest.fixture
def box(repo):
    with box_on(repo.path) as box:
        yield box


def replace_file(path, text):
    """As an editor saves."""
    path.with_name("saving").write_text(text)
    path.with_name("saving").rename(path)


def test_nothing_outside_the_view_is_there(box, home, tmp_path):
    (tmp_path / "beside").write_text("x")
    for path in (tmp_path / "beside", home / ".gitconfig", box.site.runtime, f"/proc/{os.getpid()}", "/sys/kernel"):
        assert os.path.exists(path)
        assert box.run(f"test -e {path} || test -e /proc/1/root/{path}").status == 1, path


def test_only_the_repo_and_the_private_folders_are_mounted_writable(box):
    for read_only in (False, True):
        with box.cell(read_only) as cell:
            table = [line.split() for line in box.run_in(cell, "cat /proc/self/mountinfo").output.splitlines()]
            own = {"/tmp", "/dev/shm", "/dev/pts", *box.site.environment.view(cell.spec).write}
        assert {row[4] for row in table if row[5].startswith("rw")} == own | (set() if read_only else {box.root})
        assert all("nosuid" in row[5] for row in table)
        assert all("nodev" in row[5] for row in table if not row[4].startswith("/dev/"))


def test_a_program_has_no_capability_and_no_way_to_one(box):
    status = box.run("grep -E 'CapPrm|CapEff|CapAmb|NoNewPrivs' /proc/self/status").output.split()[1::2]
    assert [int(value) for value in status] == [0, 0, 0, 1]
    new_users = python(f"import ctypes; raise SystemExit(-ctypes.CDLL(None).unshare({linux.CLONE_NEWUSER}))")
    assert (unconfined(new_users).status, box.run(new_users).status) == (0, 1)
    devices = "fd full null ptmx pts random shm stderr stdin stdout tty urandom zero"
    assert box.run("ls /dev").output.split() == devices.split()
    assert box.run(python("import os; os.openpty()")).status == 0


def test_the_hosts_own_files_cannot_be_reached_through_what_a_program_inherits(repo, box):
    repo.write("trick", "#!/proc/self/exe -V\n", 0o755)
    assert unconfined(python("import os; os.execv('trick', ['trick'])"), repo.path).output.startswith("Python")
    with box.cell() as cell, open(os.devnull) as null:
        with pytest.raises(PermissionError):
            cell.spawn(box.program([f"{repo.path}/trick"], {}))
        writable = python("import os; raise SystemExit(not os.fstatvfs(0).f_flag & os.ST_RDONLY)")
        assert cell.spawn(box.program(writable, {0: null.fileno()})).wait() == 0


@pytest.mark.parametrize("read_only", [False, True])
def test_a_prepared_cell_shows_the_repo_the_secrets_and_the_policy_as_they_are_now(repo, box, read_only):
    def seen():
        # The second run's cell was prepared before whatever the test does next.
        outputs = {box.run("cat config/* config/.env* 2>&-", read_only).output for _ in range(2)}
        wait_until(lambda: box.sandbox._pool._prepared)
        assert all(built.process.is_alive() for built in box.sandbox._pool._prepared.values())
        return outputs

    repo.write("config/a", "one ")
    assert seen() == {"one "}
    secret = repo.write("config/.env", "hunter2")
    assert seen() == {"one "}
    replace_file(repo.path / "config/a", "two ")
    replace_file(secret, "hunter3")
    assert seen() == {"two "}
    (repo.path / "config").rename(repo.path / "old")
    repo.write("config/a", "three ")
    (repo.path / "old/.env").rename(secret)
    assert seen() == {"three "}
    box.policy('[paths]\nsecrets = ["config/a", "!config/.env"]')
    assert seen() == {"hunter3"}


@pytest.mark.parametrize("trace", ["sleep 30 >&- 2>&- &", 'head -c 100000 /dev/zero > "$TMPDIR/big"'])
def test_a_read_only_cell_serves_again_only_if_its_command_left_no_trace(box, trace):
    def own_pid(command="true"):
        return int(box.run(f"echo $$; {command}", read_only=True).output)

    first = own_pid()
    assert own_pid(trace) > first
    assert own_pid() == first


def test_a_cell_in_which_a_program_had_a_grant_never_serves_again(box):
    first = int(box.run("echo $$", read_only=True).output)
    assert int(box.run("echo $$", read_only=True, **NETWORK).output) > first
    assert int(box.run("echo $$", read_only=True).output) == first


def test_a_cell_that_serves_again_is_still_held_to_its_limits(box):
    box.policy("[limits]\nprocesses = 3")
    box.run("true", read_only=True)
    with box.cell(read_only=True) as cell:
        assert box.run_in(cell, "for n in 1 2 3 4; do sleep 20 & done; wait").status == 137
        assert cell.exceeded == "processes"


def test_a_prepared_cell_shows_an_outside_file_that_was_replaced(box, tmp_path):
    settings = tmp_path / "settings"
    settings.write_text("old")
    box.policy(f'[environment]\nread = ["{settings}"]')
    assert box.run(f"cat {settings}").output == "old"
    wait_until(lambda: any(built.process.is_alive() for built in list(box.sandbox._pool._prepared.values())))
    replace_file(settings, "new")
    assert box.run(f"cat {settings}").output == "new"


def test_a_secret_folder_is_empty_and_a_mask_cannot_be_moved_or_written(repo, box):
    repo.write(".ssh/key", "hunter2")
    repo.write(".env", "hunter2")
    ran = box.run("mv .env a; ln .env b; rm .env; echo x > .env; mv .ssh c; touch .ssh/new; grep -rs hunter2 .")
    assert "hunter2" not in ran.output
    assert not {".env", ".ssh", ".ssh/key", ".ssh/new"} & ran.changes.keys()


@pytest.mark.parametrize("spec", [{"read_only": True}, {"background": True}])
def test_a_command_on_the_live_repo_is_stopped_when_a_secret_is_replaced(repo, box, spec):
    secret = repo.write(".env", "hunter2")
    with box.cell(**spec) as cell:
        running = box.start(cell, "exec sleep 30")
        replace_file(secret, "hunter3")
        assert running.finish().status == 137
        assert "`.env`" in cell.interrupted


def test_an_overlay_keeps_its_mask_on_a_replaced_secret_and_stops_for_a_new_one(repo, box):
    secret = repo.write(".env", "hunter2")
    with box.cell() as cell:
        replace_file(secret, "hunter3")
        assert box.run_in(cell, "cat .env").output == ""
        repo.write("src/.env", "hunter4")
        wait_until(lambda: cell.interrupted)
        assert "`src/.env`" in cell.interrupted


def test_loadable_secrets_are_for_programs_below_e3(repo, box):
    repo.write(".env", "loadable")
    repo.write("id_rsa", "never")
    box.policy('[environment]\nsecrets = [".env"]')
    with box.cell() as cell:
        assert box.run_in(cell, "cat .env id_rsa", **NETWORK).output == ""
        assert box.run_in(cell, "cat .env id_rsa").output == "loadable"


def test_a_program_cannot_get_at_anothers_grants(repo, box, home, monkeypatch):
    monkeypatch.setenv("DEPLOY_TOKEN", "hunter2")
    (home / "login").write_text("hunter3")
    grant = Grant(network=True, env=("DEPLOY_TOKEN",), read=(str(home / "login"),))
    hold = f"cp {home}/login $HOME/copy; cp {home}/login /dev/shm/copy; echo $$ $HOME $DEPLOY_TOKEN; read _; :"
    with box.cell() as cell:
        holder = box.start(cell, hold, effect=Effect.E3, grant=grant)
        process, its_home, token = holder.line().split()
        assert token == "hunter2"
        files = f"/proc/{process}/environ /proc/{process}/root{home}/login {home}/login {its_home}/copy /dev/shm/copy"
        for thief in ({}, NETWORK):
            assert "hunter" not in box.run_in(cell, f"env; cat {files}", **thief).output
            assert box.run_in(cell, python(TRACE.format(process)), **thief).output == "-1\n"
        own_child = "__import__('os').spawnl(1, '/bin/sleep', 'sleep', '5')"
        assert box.run_in(cell, python(TRACE.format(own_child))).output == "0\n"
        assert "HOME=" in box.run_in(cell, "cat /proc/$$/environ; :").output
        assert holder.finish().status == 0


def test_programs_with_different_views_share_one_overlay(box):
    with box.cell() as cell:
        box.run_in(cell, "echo fetched > page", **NETWORK)
        assert box.run_in(cell, "cat page").output == "fetched\n"


def test_a_link_planted_in_the_temp_folder_does_not_redirect_a_mount(tmp_path, home):
    # Where a repo lies under /tmp, its mount point lies in the folder that commands write.
    top = Path(unconfined("mktemp -d /tmp/pinfold-test-XXXXXX").output.strip())
    try:
        with box_on(Repo.create(top / "repo").path) as box:
            assert box.run(f"mv {top} /tmp/aside || touch {top}/beside").status != 0
            with box.cell() as cell:
                point = Path(box.site.environment.view(cell.spec).temp) / top.name
            while not point.is_symlink():  # the cell that is built ahead may make the mount point again
                point.rmdir()
                with suppress(FileExistsError):
                    point.symlink_to(tmp_path)
            assert box.run("cat README.md", read_only=True).output == "# App\n"
        assert os.listdir(tmp_path) == []
    finally:
        shutil.rmtree(top)


def test_the_layout_recreates_links_and_lets_the_deepest_path_decide(tmp_path):
    for folder in ("sdk/keys/public", "sdk/lib", "repo/inner", "temp", "unseen"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "current").symlink_to("sdk")
    read = [f"{tmp_path}/{name}" for name in ("current", "sdk/lib", "sdk/keys/public", "repo/inner", "gone")]
    view = View((*read, "/", "/proc/self"), (f"{tmp_path}/sdk/keys", f"{tmp_path}/unseen"), (), f"{tmp_path}/temp")
    mounts = lay_out(view, {f"{tmp_path}/repo": "staged"}, "stage")
    assert [(os.path.relpath(place, tmp_path), kind) for place, kind, _ in mounts if f"{tmp_path}/" in place] == [
        ("current", "link"),
        ("repo", "write"),
        ("sdk", "read"),
        ("sdk/keys", "folder"),
        ("sdk/keys/public", "read"),
    ]
    assert not any(place.startswith("/proc") or place == "/" for place, _, _ in mounts)


def test_a_link_to_a_file_is_the_owners_own_and_cannot_be_changed(box, home):
    """With a new inode in each sandbox, uv would ask the Python behind it anew for every command."""
    (home / "python3.11").write_text("program")
    (link := home / "python3").symlink_to("python3.11")
    before = link.lstat()
    box.policy(f'[environment]\nread = ["{link}"]')
    assert box.run(f"cat {link}; stat -c ' %d %i' {link}").output == f"program {before.st_dev} {before.st_ino}\n"
    for command in ("touch -h -d @1", "rm", "ln -sf elsewhere"):
        assert box.run(f"{command} {link}").status != 0
    assert link.lstat().st_ctime_ns == before.st_ctime_ns


def test_a_state_folder_inside_the_repo_stays_hidden(repo, monkeypatch):
    monkeypatch.setenv("PINFOLD_STATE_DIR", str(repo.path / "state"))
    repo.write("state/receipts", "hunter2")
    with box_on(repo.path) as box:
        box.policy(hidden=PathSet([literal("state")]))
        ran = box.run("grep -rs hunter2 .; echo kept > $HOME/file && echo x > new")
        assert (ran.status, ran.output, list(ran.changes)) == (0, "", ["new"])


def test_without_a_broker_a_job_sees_the_live_repo_and_writes_only_scratch(repo, box, monkeypatch):
    monkeypatch.setattr("pinfold.sandbox.namespaces.brokered.can_broker", lambda built: False)
    repo.write("build/old", "")
    repo.write(".venv/bin/python", "the server's own")
    box.policy(sealed=PathSet([literal(".venv/bin")]))
    with box.cell(background=True) as cell:
        online = box.start(cell, "cat; echo x > .next/online", **NETWORK)
        repo.write("later.txt", "later")
        assert box.run_in(cell, "cat later.txt").output == "later"
        assert box.run_in(cell, "echo x > build/new && mkdir -p .next/a src/__pycache__ && : > .next/a/b").status == 0
        assert online.finish().status == 0
        start = repo.tree()
        for command in ("echo x > src/app.py", "mkdir docs", ": > .venv/bin/python", "ln README.md build/alias"):
            assert box.run_in(cell, command).status != 0, command
        assert box.run_in(cell, "ln -s .. build/up; mkdir build/up/docs; rm build/up").output
        assert (repo.tree(), cell.changes()) == (start, [])
    assert {"build/new", ".next/a/b", ".next/online", "src/__pycache__"} <= start.keys()
    with box.cell(background=True, ceiling=Effect.E1) as cell:
        assert box.run_in(cell, ": > build/other || mkdir dist").status != 0


def test_a_program_can_write_the_repo_and_unpack_archives_whoever_owns_them(repo):
    if os.geteuid() == 0:  # nobody else can give a repo away
        subprocess.run(["chown", "-R", "12345:12345", repo.path], check=True)
    with box_on(repo.path) as box:
        ran = box.run("echo x >> src/app.py && tar cf /tmp/t README.md && tar xf /tmp/t -C src")
        assert (ran.status, list(ran.changes)) == (0, ["src/README.md", "src/app.py"])


IN_OWN_MOUNTS = """
import os
from pinfold.launcher import mounts, userns
userns.enter_user_namespace()
mounts.new_namespace(mounts.MS_PRIVATE)
mounts.mount("tmpfs", "volume")
from support.cells import box_on
with box_on(os.getcwd()) as box:
    with box.cell() as cell:
        ran = box.run_in(cell, "echo x > volume/new; echo y >> README.md; cat .env")
        print("the owner's edit", file=open(".env", "a"), flush=True)
        cell.stop()
        print(cell.in_place, repr(ran.output), *(change.path for change in cell.changes()))
    print(box.run("echo x > volume/other", read_only=True).status != 0)
"""


def test_a_repo_with_a_mount_inside_is_changed_in_place_and_the_changes_are_found(repo):
    (repo.path / "volume").mkdir()
    repo.write(".env", "hunter2")
    tests = Path(__file__).parents[1]
    ran = unconfined(["env", f"PYTHONPATH={tests}", sys.executable, "-c", IN_OWN_MOUNTS], repo.path)
    assert ran.output == "True '' README.md volume/new\nTrue\n"
