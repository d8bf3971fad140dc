"""The generated profiles, as a reader of ours understands them. Nothing here runs Apple's sandbox."""

import os
import unicodedata
from contextlib import closing
from unittest.mock import Mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pinfold.guard.decision import Effect, Refusal
from pinfold.guard.globs import PathSet, Scope
from pinfold.guard.invocation import Grant
from pinfold.sandbox.cell import CellSpec
from pinfold.sandbox.in_place.reach import Reach
from pinfold.sandbox.in_place.tracker import Tracker
from pinfold.sandbox.in_place.tree import Tree
from pinfold.sandbox.seatbelt import sandbox
from pinfold.sandbox.seatbelt.filters import members
from pinfold.sandbox.seatbelt.lists import shortened, size_of
from pinfold.sandbox.seatbelt.profile import LARGEST, RepoFilters, sandbox_arguments
from pinfold.sandbox.select import open_sandbox
from support.cells import box_on
from support.policies import rules_from
from support.repo import Repo
from support.seatbelt import Profile

pytestmark = pytest.mark.slow
ROOT = '/Users/a.b/my (repo)+"x"'
NAMES = ["a", "b", "A", "ab", "a.py", "a b", "a+", "(a)", "^", "-", "]", "$", "a|b"]
FOREIGN = ["é", "É", "a.é", "日本", "a\n"]
WILD = ["*", "**", "*.py", "a*", "*b*", "?", "a?", "[ab]", "[a-c].py", "[!a]", "[]^-]", "\\*", "a.?"]
quick = settings(derandomize=True, deadline=None, database=None, max_examples=120)


def paths_of(names):
    return st.lists(st.lists(st.sampled_from(names), min_size=1, max_size=3).map("/".join), min_size=12, max_size=12)


def patterns_of(names, wild=WILD):
    segments = st.lists(st.sampled_from(names + wild), min_size=1, max_size=3)
    pattern = st.tuples(st.sampled_from(["", "", "/", "!"]), segments.map("/".join), st.sampled_from(["", "", "/"]))
    return st.lists(pattern.map("".join), min_size=1, max_size=4)


@quick
@given(patterns_of(NAMES), paths_of(NAMES), st.sampled_from([PathSet, Scope]), st.booleans(), st.booleans())
def test_regexes_agree_with_the_matcher(patterns, paths, kind, folded, wide):
    matcher = kind(patterns, folded=folded and kind is PathSet)
    profile = Profile.allowing(members(matcher, ROOT, wide=wide))
    for path in paths:
        assert profile.allows("file-read-data", f"{ROOT}/{path}") == bool(matcher.match(path)), path
        assert not profile.allows("file-read-data", f"{ROOT}x/{path}")
        # To the matcher, `[!a]` can also be the slash that ends a folder's path.
        if not any("[!" in pattern for pattern in patterns):
            assert profile.allows("file-read-data", f"{ROOT}/{path}", True) == bool(matcher.match(path, directory=True))


@quick
@given(patterns_of(["a", "é", "日本"]), paths_of(["a", "A", *FOREIGN]), st.booleans())
def test_beyond_ascii_a_regex_errs_on_the_safe_side(patterns, paths, folded):
    matcher = PathSet(patterns, folded=folded)
    wide, narrow = (Profile.allowing(members(matcher, ROOT, wide=wide)) for wide in (True, False))
    for path in {*paths, *(unicodedata.normalize("NFD", path) for path in paths)}:
        found = [profile.allows("file-read-data", f"{ROOT}/{path}") for profile in (narrow, wide)]
        assert found[0] <= bool(matcher.match(path)) <= found[1], path


REAL = ["src", "tests", "a.py", ".env", ".ENV.local", ".env.example", "build", "x.pem", ".git", ".Claude", ".venv"]


@settings(quick, max_examples=25)
@given(*[patterns_of(REAL[:5], ["*", "**", "*.py"])] * 3, paths_of(REAL))
def test_a_policy_becomes_the_same_rules(write, protect, secrets, paths):
    rules = rules_from(f"[paths]\nwrite = {write}\nprotect = {protect}\nsecrets = {secrets}", head=["build"])
    filters = RepoFilters(Tree(ROOT), Reach(CellSpec(rules, False, Effect.E2)), frozenset(["build"]))
    secret, writable = Profile.allowing(filters.secret()), Profile.allowing(filters.writable(git=False))
    for path, folder in ((path, folder) for path in paths for folder in (False, True)):
        is_secret = bool(rules.secret_rule(path, directory=folder))
        allowed = rules.decide_write(path, directory=folder).allowed
        allowed |= rules.is_scratch(path, directory=folder) and not is_secret
        found = [profile.allows("file-read-data", f"{ROOT}/{path}", folder) for profile in (secret, writable)]
        if path.startswith("build/"):  # which HEAD holds: there the profile knows of no scratch at all
            assert found[0] >= is_secret and found[1] <= allowed, (path, folder)
        else:
            assert found == [is_secret, allowed], (path, folder)


def profile_of(box, effect=Effect.E1, grant=Grant(), proxied=None, **spec):  # noqa: B008
    spec = CellSpec(box.paths, effect is Effect.E0, Effect.E2, **spec)
    program = box.program("true", {}, effect, grant)._replace(proxied=proxied)
    with closing(Tracker(box.site, spec, confined=True)) as tracker:
        view = box.site.environment.view(spec, program)
        return Profile(
            sandbox_arguments(sandbox.access_for(box.site, tracker, program, view, tracker.begin(), LARGEST))
        ), view


def test_a_proxied_program_reaches_only_its_proxy_and_listed_services(repo):
    with box_on(repo.path, "none") as box:
        box.policy('[environment]\nconnect = ["localhost:5432"]\n[network]')
        profile, _ = profile_of(box, Effect.E3, proxied=Mock(route=Mock(port=4711), variables=lambda *_: {}))
    places = [
        "localhost:4711",
        "localhost:5432",
        "localhost:3128",
        "example.test:443",
        "/private/var/run/mDNSResponder",
    ]
    assert [it for it in places if profile.allows("network-outbound", it)] == places[:2]


def test_here_documents_get_their_own_names_in_tmp_and_nothing_in_the_repo(repo):
    with box_on(repo.path, "none") as box:
        box.policy('paths.write = ["src/"]')
        plain, reading = profile_of(box)[0], profile_of(box, Effect.E0)[0]
        granted = [profile_of(box, Effect.E3, grant)[0] for grant in (Grant(network=True), Grant(env=("TOKEN",)))]
    tmp, var_tmp = os.path.realpath("/tmp"), os.path.realpath("/var/tmp")
    own = f"{tmp}/sh-thd-12"
    names = [own, f"{own}/x", f"{tmp}/other", f"{var_tmp}/sh-thd-12", f"{repo.path}/sh-thd-12"]
    for operation in ("file-write-create", "file-write-data", "file-write-unlink"):
        assert [it for it in names if plain.allows(operation, it)] == [own]
    assert plain.allows("file-read-data", own) and not plain.allows("file-write-create", own, True)
    assert [it for it in (var_tmp, tmp) if plain.allows("file-write-data", it, True)] == [tmp]
    assert not plain.allows("file-read-data", tmp, True)
    for profile in (reading, *granted):
        assert not any(profile.allows("file-write-data", it) for it in (tmp, *names))


def test_a_whole_profile(tmp_path, home):
    repo = Repo.create(tmp_path / 'odd") (allow default')
    repo.write("config/held.pem", "public")
    repo.commit()
    repo.write(".env", "A=1")
    os.link(repo.write("config/deploy.key", "k"), repo.path / "src/twin")
    with box_on(repo.path, "none") as box:
        box.policy('[environment]\nsecrets = [".env"]')
        (plain, view), (reading, _) = profile_of(box), profile_of(box, Effect.E0)
        fetching, _ = profile_of(box, Effect.E3, Grant(network=True), writes_git=True)

    def allowed(profile, operation, names):
        return [name for name in names.split() if profile.allows(operation, os.path.join(repo.path, name))]

    assert "odd" not in plain.text and len(plain.text) + sum(map(len, plain.parameters.values())) < 30_000
    files = f"README.md .env config/held.pem config/deploy.key src/twin later.key {home}/.gitconfig /usr/bin/env"
    assert allowed(plain, "file-read-data", files) == ["README.md", ".env", "config/held.pem", "/usr/bin/env"]
    assert allowed(fetching, "file-read-data", ".env README.md") == ["README.md"]
    files = f"new.md .env .mcp.json src/twin .git/index .git/hooks/x {home}/x {view.temp}/x"
    for operation in ("file-write-create", "file-link"):
        assert allowed(plain, operation, files) == ["new.md", f"{view.temp}/x"]
        assert allowed(reading, operation, files) == [f"{view.temp}/x"]
        assert allowed(fetching, operation, files.rpartition(" ")[0]) == ["new.md", ".git/index"]
    assert allowed(plain, "file-write-unlink", "config README.md") == ["README.md"]
    places = ["example.test:443", "localhost:80", f"{view.temp}/s", "/var/run/docker.sock"]
    reached = [[it for it in places if each.allows("network-outbound", it)] for each in (reading, plain, fetching)]
    assert reached == [places[2:3], places[1:3], places[:3]]


@pytest.mark.parametrize(
    ("stand_in", "reason"),
    [
        ('while [ "$1" != -- ]; do shift; done; shift; exec "$@"', "it did not block"),
        ("echo 'sandbox-exec: unbound variable' >&2; exit 65", "could not work in it: sandbox-exec: unbound variable"),
    ],
)
def test_the_probe_refuses_a_sandbox_that_is_not_seen_to_work(repo, monkeypatch, stand_in, reason):
    monkeypatch.setattr(sandbox, "SANDBOX_EXEC", str(repo.write("../stand-in", f"#!/bin/sh\n{stand_in}\n", 0o755)))
    with box_on(repo.path, "none") as box, pytest.raises(Refusal, match=reason) as refusal:
        open_sandbox("seatbelt", box.site)
    assert refusal.value.code == "sandbox_unavailable"


def test_a_profile_that_macos_refuses_is_found_before_any_command(repo, monkeypatch):
    stand_in = 'case "$2" in *\'"*:*"\'*\'"localhost:5432"\'*) echo "sandbox-exec: bad rule" >&2; exit 65; esac'
    monkeypatch.setattr(sandbox, "SANDBOX_EXEC", str(repo.write("../stand-in", f"#!/bin/sh\n{stand_in}\n", 0o755)))
    with box_on(repo.path, "none") as box:
        sandbox.require_it_compiles(box.site, box.paths)
        box.policy('environment.connect = ["localhost:5432"]')
        with pytest.raises(Refusal, match="sandbox-exec: bad rule"):
            sandbox.require_it_compiles(box.site, box.paths)


@settings(quick, max_examples=40)
@given(paths_of([*REAL[:3], "build", ".git"]), st.integers(0, 800), st.booleans())
def test_a_shortened_list_still_holds_each_of_its_paths(paths, room, folders):
    filters = RepoFilters(Tree(ROOT), Reach(CellSpec(rules_from(""), False, Effect.E2)), frozenset(), room)
    profile = Profile.allowing(filters.at_least(paths, directories=folders))
    assert all(profile.allows("file-read-data", f"{ROOT}/{path}", folders) for path in paths)
    whole = [f"{ROOT}/{path}" for path in paths]
    kept, around = shortened(whole, room)
    assert size_of(kept + around) <= room or len(kept + around) == 1
    assert size_of(set(whole)) > room or not around


def test_hundreds_of_secrets_fit_and_stay_unreadable(repo):
    names = [f"certs/{number}.key" for number in range(700)]
    for name in names:
        repo.write(name, "k")
    os.link(repo.path / names[0], repo.path / "twin")
    with box_on(repo.path, "none") as box:
        profile, _ = profile_of(box)
    assert len(profile.text) + sum(map(len, profile.parameters.values())) < 30_000
    found = [it for it in (names[-1], "twin", "README.md") if profile.allows("file-read-data", f"{repo.path}/{it}")]
    assert found == ["README.md"]


def test_python_may_ask_how_many_semaphores_there_are(repo):
    with box_on(repo.path, "none") as box:
        profile, _ = profile_of(box)
    assert profile.allows("sysctl-read", "kern.sysv.semmns") and not profile.allows("sysctl-read", "kern.procargs2")
