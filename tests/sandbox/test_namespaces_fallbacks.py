"""Machines that lack something, made for real: a seccomp filter takes it away from a Python and all that it starts."""

import sys
from pathlib import Path

import pytest

from support.cells import unconfined

HEAD = """
import errno, os
from pinfold.launcher import linux, seccomp
{setup}
from pinfold.guard.decision import Refusal
from pinfold.sandbox.select import open_sandbox
from support.cells import NETWORK, box_on
"""


def output_of(repo, setup, script):
    code = HEAD.format(setup=setup) + script
    return unconfined(["env", f"PYTHONPATH={Path(__file__).parents[1]}", sys.executable, "-c", code], repo.path).output


def without(call, code):
    return f"seccomp.install(seccomp.build([({call!r}, seccomp.fail(errno.{code}))]))"


def test_a_machine_that_makes_namespaces_but_refuses_mounts_is_found_out(repo):
    script = """
try:
    with box_on(os.getcwd()):
        pass
except Refusal as refusal:
    print(refusal.code, refusal.reasons)
with box_on(os.getcwd(), "auto") as box:
    reasons = {}
    open_sandbox("auto", box.site, reasons).close()
    print(box.sandbox.tier, list(reasons))
"""
    assert output_of(repo, without("pivot_root", "EPERM"), script).splitlines() == [
        "sandbox_unavailable {'namespaces': 'pivot_root: Operation not permitted'}",
        "landlock ['namespaces']",
    ]


def test_without_landlock_programs_still_cannot_read_each_other(repo):
    script = """
with box_on(os.getcwd()) as box, box.cell() as cell:
    holder = box.start(cell, "echo $$; read _; :", env={"TOKEN": "hunter2"}, **NETWORK)
    print("hunter2" in box.run_in(cell, f"cat /proc/{holder.line()}/environ").output)
    print("hunter2" in box.run_in(cell, "cat /proc/$$/environ; :", env={"TOKEN": "hunter2"}).output)
    unix_socket = "python -c 'import socket; socket.socket(socket.AF_UNIX)'"
    print(box.run_in(cell, unix_socket).status, box.run_in(cell, unix_socket, **NETWORK).status)
"""
    assert output_of(repo, without("landlock_create_ruleset", "ENOSYS"), script) == "False\nTrue\n0 1\n"


def test_where_the_seccomp_listener_is_taken_commands_still_run(repo):
    script = """
with box_on(os.getcwd()) as box:
    print(*box.run("mv src lib").changes)
"""
    setup = "seccomp.install_listener(seccomp.build([]))"
    assert output_of(repo, setup, script) == "lib lib/app.py src src/app.py\n"


# The overlay refuses an upper layer that lies on another overlay, as a state folder in a container does.
NO_OVERLAY = """
from pinfold.launcher import mounts, userns
userns.enter_user_namespace()
mounts.new_namespace(mounts.MS_PRIVATE)
state = os.environ["PINFOLD_STATE_DIR"]
os.mkdir(f"{state}-lower")
mounts.mount_overlay(os.open(f"{state}-lower", os.O_PATH), f"{state}-upper", state)
"""


def test_where_no_overlay_can_be_mounted_at_all_the_tier_works_in_place(repo):
    script = """
with box_on(os.getcwd()) as box, box.cell() as cell:
    box.run_in(cell, "echo x > new")
    print(cell.in_place, os.path.exists("new"), *(change.path for change in cell.changes()))
"""
    assert output_of(repo, NO_OVERLAY, script) == "True True new\n"


# An overlay mounts on ramfs, which has neither whiteouts nor xattrs.
STATE_ON_RAMFS = """
from pinfold.launcher import mounts, userns
userns.enter_user_namespace()
mounts.new_namespace(mounts.MS_PRIVATE)
mounts.mount("ramfs", os.environ["PINFOLD_STATE_DIR"])
"""


@pytest.mark.slow
def test_an_overlay_that_mounts_but_cannot_rename_or_remove_is_not_used(repo):
    repo.write("old/deep/file", "")
    script = """
with box_on(os.getcwd()) as box:
    ran = box.run("mv README.md moved && rm -r old")
    print(ran.status, *ran.changes)
    print(box.sandbox.overlay_problem)
"""
    changes, *problem = output_of(repo, STATE_ON_RAMFS, script).splitlines()
    assert changes == "0 README.md moved old old/deep old/deep/file"
    assert problem[0].startswith("a trial cell could not ")


@pytest.mark.slow
def test_doctor_says_why_there_is_no_overlay(repo):
    report = output_of(repo, STATE_ON_RAMFS, "from pinfold.fronts.cli.verbs import pinfold; pinfold(['doctor'])")
    assert "no overlay works in the state folder: a trial cell could not " in report and "FAIL" not in report


@pytest.mark.slow
def test_without_an_overlay_a_result_names_landlock_and_no_refused_command_is_tried(repo):
    repo.policy('approvals.hold_changes = true\npaths.write = ["src/"]', trust=False)
    script = """
from support.server import Server, run_cli
run_cli(["trust", "--yes"], os.getcwd())
server = Server(os.getcwd(), "--sandbox", "namespaces")
print(*(server.sh(command).meta["sandbox"] for command in ("ls", "touch src/new")))
before = os.stat("src").st_mtime_ns
refused = server.sh("touch src/tried; echo x > README.md")
print(refused.code, "with a file tool" in refused.text, os.stat("src").st_mtime_ns == before)
server.close()
"""
    assert output_of(repo, NO_OVERLAY, script) == "namespaces landlock\noutside_scope True True\n"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("tier_name", "lacks", "is_asked"),
    [
        ("namespaces", NO_OVERLAY, False),
        ("namespaces", NO_OVERLAY + without("landlock_create_ruleset", "ENOSYS"), True),
        ("none", "", True),
    ],
    ids=["landlock instead", "neither", "none"],
)
def test_undoable_lifts_a_question_only_where_changes_are_known(repo, tier_name, lacks, is_asked):
    repo.policy('extends = "autonomous"', trust=False)
    repo.commit()
    repo.git("switch", "-qc", "ci")
    repo.write(".github/workflows/test.yml", "theirs\n")
    repo.commit()
    repo.git("switch", "-q", "main")
    repo.write("README.md", "uncommitted")
    script = f"""
from support.server import Server, run_cli
run_cli(["trust", "--yes"], os.getcwd())
server = Server(os.getcwd(), "--sandbox", {tier_name!r})
print(*("approval" in server.sh(command).meta for command in ("git reset --hard", "git switch -q ci")))
server.close()
"""
    assert output_of(repo, lacks, script) == f"{is_asked} {is_asked}\n"
    assert (repo.read("README.md") == "uncommitted") == is_asked
