import os
import random
import shutil
import threading
from contextlib import suppress

import pytest

from pinfold.guard.paths import PathRules
from pinfold.secrets import walk as secret_walk
from pinfold.secrets.inotify import Inotify
from support.policies import policy_from
from support.server import wait_until

pytestmark = pytest.mark.usefixtures("bare_environment")


@pytest.fixture(params=["inotify", "stat"])
def secrets(request, site, monkeypatch):
    if request.param == "stat":
        monkeypatch.setattr(Inotify, "watch_directory", lambda *_: None)
    return site.secret_files


@pytest.fixture
def rules(site):
    return lambda text="": PathRules(policy_from(text), lambda path: path in site.git.head_paths())


def test_secrets_are_found_the_moment_they_appear(secrets, rules, repo):
    paths = rules()
    assert secrets.masked(paths) == ()
    for name in (".env", ".env.example", "a/b/ID_RSA", ".ssh/config", ".venv/lib/cacert.pem", "odd\n\udcff/x.key"):
        repo.write(name, "value")
    assert secrets.masked(paths) == (".env", ".ssh", "a/b/ID_RSA", "odd\n\udcff/x.key")
    assert ".ssh/config" in secrets.every(paths)
    (repo.path / "a").rename(repo.path / "c")
    (repo.path / ".env").unlink()
    repo.write("c/b/new.pem", "value")
    assert secrets.masked(paths) == (".ssh", "c/b/ID_RSA", "c/b/new.pem", "odd\n\udcff/x.key")


def test_the_owners_patterns_hold_inside_scratch_and_may_have_exceptions(secrets, rules, repo):
    for name in ("build/deep/a.token", "build/a.pem", "dist/conf/prod.yml", "vault/a", "vault/README.md"):
        repo.write(name, "value")
    assert secrets.masked(rules()) == ()
    assert secrets.masked(rules('[paths]\nsecrets = ["*.token"]')) == ("build/deep/a.token",)
    assert secrets.masked(rules('[paths]\nsecrets = ["dist/conf/*.yml"]')) == ("dist/conf/prod.yml",)
    assert secrets.masked(rules('[paths]\nsecrets = ["vault/", "!vault/README.md"]')) == ("vault/a",)


def test_a_folder_stops_being_scratch_once_head_holds_it(secrets, rules, repo):
    repo.write("build/.env", "value")
    repo.write("build/script.sh", "")
    assert secrets.masked(rules()) == ()
    repo.git("add", "build/script.sh")
    repo.git("commit", "-m", "Add")
    assert secrets.masked(rules()) == ("build/.env",)


def test_only_the_exact_bytes_that_git_holds_are_left_unmasked(secrets, rules, repo):
    paths = rules()
    repo.write("test.pem", "committed\n")
    repo.commit()
    repo.write(".env", "never committed")
    repo.git("update-index", "--add", "--cacheinfo", f"100644,{repo.git('rev-parse', 'HEAD:README.md')},.env")
    assert (secrets.masked(paths), secrets.in_git(paths)) == ((".env",), ("test.pem",))
    repo.write("test.pem", "different\n")
    assert (secrets.masked(paths), secrets.in_git(paths)) == ((".env", "test.pem"), ())
    repo.write("test.pem", "committed\r\n")
    assert secrets.in_git(paths) == ("test.pem",)


def test_every_name_of_a_secret_is_masked(secrets, rules, repo, tmp_path):
    paths = rules()
    repo.write("settings/live", "value")
    (repo.path / ".env").symlink_to("settings/live")
    (repo.path / ".env.docs").symlink_to("README.md")
    (repo.path / ".env.shared").symlink_to(tmp_path)
    key = repo.write("a.key", "value")
    assert secrets.masked(paths) == ("a.key", "settings/live")
    (repo.path / "node_modules").mkdir()
    os.link(key, repo.path / "node_modules/twin")
    assert secrets.masked(paths) == ("a.key", "node_modules/twin", "settings/live")
    (repo.path / "node_modules").rename(repo.path / "moved")
    assert secrets.masked(paths) == ("a.key", "moved/twin", "settings/live")


@pytest.mark.parametrize("change", ["appears", "is saved by rename", "no longer matches git"])
def test_listeners_hear_of_a_secret_that(secrets, rules, repo, change):
    paths, heard = rules(), threading.Event()
    held = repo.write("test.pem", "committed")
    repo.commit()
    repo.write(".env", "old")
    secrets.masked(paths)
    secrets.on_change(heard.set)
    repo.write("src/plain.py", "")
    repo.write(".env", "edited behind its mask")
    secrets.masked(paths)
    assert not heard.wait(0.05)
    if change == "appears":
        repo.write("new/deep/.env", "new")
    elif change == "is saved by rename":
        repo.write("saved", "new").rename(repo.path / ".env")
    else:
        held.write_text("the real key")
    secrets.every(paths)
    assert heard.wait(10)


@pytest.mark.parametrize("change", ["appears", "gets a hard link", "gets a target", "is moved", "leaves git"])
def test_ordinary_files_cost_no_rescan_and_hide_no_secret_that(site, rules, repo, monkeypatch, change):
    monkeypatch.setattr(secret_walk, "_COARSEST_CLOCK_NS", 0)
    secrets, heard, looks = site.secret_files, threading.Event(), []
    held = repo.write("test.pem", "committed")
    repo.commit()
    secret, has_alias = repo.write(".env", "A=1"), change in ("gets a target", "is moved")
    if change == "gets a target":
        (repo.path / "a.key").symlink_to("src/target")
    elif change == "is moved":
        os.link(secret, repo.write("old/keep", "").with_name("twin"))
    secrets.masked(rules())
    rescan, due = secrets._rescan, secrets._due
    monkeypatch.setattr(secrets, "_rescan", lambda *given, **how: [looks.append("rescan"), rescan(*given, **how)][1])
    monkeypatch.setattr(secrets, "_due", lambda **how: [due(**how), looks.append("done")][0])
    secrets.on_change(heard.set)
    for name in "abc":
        looks.clear()
        (repo.path / name).touch(exist_ok=False)
        wait_until(lambda: "done" in looks)
    assert ("rescan" in looks) == has_alias and not heard.is_set()
    {
        "appears": lambda: repo.write("src/.env", "new"),
        "gets a hard link": lambda: os.link(secret, repo.path / "src/twin"),
        "gets a target": lambda: repo.write("src/target", "key"),
        "is moved": lambda: (repo.path / "old").rename(repo.path / "src/new"),
        "leaves git": lambda: held.write_text("the real key"),
    }[change]()
    assert heard.wait(10)


def test_secrets_that_were_there_before_the_first_look_are_no_news(secrets, rules, repo):
    repo.write(".env", "old")
    heard = threading.Event()
    secrets.on_change(heard.set)
    secrets.masked(rules())
    assert not heard.wait(0.05)
    repo.write("new.key", "new")
    assert heard.wait(10)


def test_nothing_is_listed_again_while_nothing_changes(secrets, rules, repo, monkeypatch):
    monkeypatch.setattr(secret_walk, "_COARSEST_CLOCK_NS", 0)
    repo.write("node_modules/a/b/index.js", "")
    rules().in_head("src")
    listed, scandir, paths = [], os.scandir, rules()
    monkeypatch.setattr(os, "scandir", lambda path: listed.append(os.path.normpath(path)) or scandir(path))
    secrets.masked(paths)
    secrets.masked(paths)
    assert listed == [str(repo.path), str(repo.path / "src")]


def test_a_secret_is_found_after_the_kernels_queue_ran_over(site, rules, repo):
    paths = rules()
    site.secret_files.masked(paths)
    first, second = repo.write("a", ""), repo.path / "b"
    for _ in range(4200):
        os.rename(first, second)
        os.rename(second, first)
    repo.write("src/.env", "value")
    assert site.secret_files.masked(paths) == ("src/.env",)
    repo.write("src/late.key", "value")
    assert site.secret_files.masked(paths) == ("src/.env", "src/late.key")


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_after_any_changes_it_agrees_with_asking_of_every_file(secrets, rules, repo, seed):
    paths, chance = rules('[paths]\nsecrets = ["a/b/plain"]'), random.Random(seed)
    names = ["a", "b", "plain", ".env", "x.pem", "node_modules", ".ssh"]

    def somewhere():
        return repo.path.joinpath(*chance.choices(names, [5, 5, 1, 1, 1, 1, 1], k=chance.randint(1, 3)))

    acts = [
        lambda: repo.write(somewhere() / chance.choice(names[2:5]), "value"),
        lambda: os.makedirs(somewhere()),
        lambda: somewhere().rename(somewhere()),
        lambda: somewhere().rename(somewhere()),
        lambda: shutil.rmtree(somewhere()),
        lambda: somewhere().unlink(),
    ]
    for _ in range(120):
        for act in chance.choices(acts, k=chance.randint(1, 8)):
            with suppress(OSError):
                act()
        files = list(files_in(repo))
        expected = {name for name in files if paths.secret_rule(name)}
        assert expected <= set(secrets.every(paths)) <= set(files)
        assert all(paths.secret_rule(top, directory=(repo.path / top).is_dir()) for top in secrets.masked(paths))


def files_in(repo):
    for folder, folders, files in os.walk(repo.path):
        folders[:] = set(folders) - {".git"}
        yield from (os.path.relpath(f"{folder}/{name}", repo.path) for name in files)
