import random
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pathspec.patterns.gitignore.basic import GitIgnoreBasicPattern

from pinfold.guard.gitignore import translate
from pinfold.guard.globs import PathSet, Scope, fold, literal, names_singled_out

NAMES = st.sampled_from(["a", "b", "ab", "a.py", "b.md", ".a"])
PATHS = st.lists(NAMES, min_size=1, max_size=4).map("/".join)
SEGMENTS = st.sampled_from(["a", "b", "*", "**", "*.py", "a*", "?", "[ab]", ".a"])
PATTERNS = st.tuples(
    st.sampled_from(["", "/"]), st.lists(SEGMENTS, min_size=1, max_size=3).map("/".join), st.sampled_from(["", "/"])
).map("".join)
QUICK = settings(derandomize=True, deadline=None, database=None)


@pytest.mark.parametrize(
    ("pattern", "inside", "outside"),
    [
        ("README.md", ["README.md"], ["docs/README.md", "README.md\n", "readme.md"]),
        ("*.md", ["a.md", ".md"], ["docs/a.md", "a.md/b"]),
        ("src", ["src", "src/a/b.py", "src/a\nb"], ["src2/a", "lib/src/a"]),
        ("./src/", ["src/a"], ["src"]),
        ("src/*", ["src/a"], ["src/a/b"]),
        ("src/**/*.py", ["src/a.py", "src/x/y/a.py"], ["src/a.pyc", "src/a.py/b.sh", "a.py"]),
        ("**", ["a", "a/b", "\n"], []),
        (".", ["a/b"], []),
        ("#a", ["#a"], ["a"]),
    ],
)
def test_write_globs_are_anchored(pattern, inside, outside):
    scope = Scope([pattern])
    assert [path for path in inside + outside if scope.match(path)] == inside


@pytest.mark.parametrize("spelling", [".ENV", "a/.Env", ".env.", ".env ", ".e\u200cnv", ".env::$DATA", "CAFE\u0301"])
def test_folded_sets_know_every_spelling(spelling):
    assert PathSet([".env", "caf\u00e9"], folded=True).match(spelling)
    assert not PathSet([".env", "caf\u00e9"]).match(spelling)


@pytest.mark.parametrize("pattern", ["", "!", "../x", "~/x", "C:\\src", "src\\lib", "*.{ts,js}", "src/ "])
def test_a_pattern_that_would_match_nothing_is_refused(pattern):
    with pytest.raises(ValueError, match=";"):
        PathSet([pattern])


def odd_patterns(count):
    pieces, rng = [*"///**?[]!^\\ #.-aB\n\u00e9\u200c", "**", "/**/", "[a-c]", "::$data"], random.Random(0)
    return ["".join(rng.choices(pieces, k=rng.randint(1, 7))) for _ in range(count)]


def test_each_regex_is_the_librarys():
    def library(body):
        if not (regex := GitIgnoreBasicPattern.pattern_to_regex("\\" + body if body[0] in "#!" else body)[0]):
            raise ValueError
        return regex

    def outcome(translator, body):
        try:
            return translator(body)
        except ValueError:
            return None

    assert [body for body in odd_patterns(10_000) if outcome(translate, body) != outcome(library, body)] == []


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("kind", [PathSet, Scope, lambda patterns: PathSet(patterns, folded=True)])
def test_a_needle_rules_out_no_match(kind):
    matched = 0
    for pattern in odd_patterns(1000):
        try:
            (glob,) = (patterns := kind([pattern])).globs
        except ValueError:
            continue
        for filling in ("", "x", "a"):
            path = pattern.replace("*", filling).replace("?", "x").replace("\\", "").lstrip("!").strip("/")
            if glob.regex.search(subject := (fold(path) if patterns.folded else path) + "/"):
                matched += bool(glob.needle)
                assert glob.needle in subject, pattern
            for name in (path.upper(), path, f"{path}. ", "\u200c".join(path)):
                assert "/" in name or not patterns.match(name) or patterns.may_match_among(["z", name]), pattern
    assert matched > 100 and not kind(["*.pem"]).may_match_among(["a.py", "em"])


def test_the_matcher_agrees_with_git(repo):
    @settings(QUICK, max_examples=60)
    @given(st.lists(PATTERNS, min_size=1, max_size=2), st.lists(PATHS, min_size=10, max_size=30))
    def agrees(patterns, paths):
        repo.write(".gitignore", "\n".join(patterns))
        ask = ["git", "check-ignore", "--no-index", "--stdin"]
        ignored = subprocess.run(ask, cwd=repo.path, input="\n".join(paths), capture_output=True, text=True).stdout
        assert [path for path in paths if PathSet(patterns).match(path)] == ignored.split()

    agrees()


@QUICK
@given(st.lists(PATTERNS, max_size=3), PATHS)
def test_every_folder_above_a_path_in_scope_may_hold_it(patterns, path):
    scope, parts = Scope(patterns), path.split("/")
    assert not scope.match(path) or all(scope.may_hold("/".join(parts[:depth])) for depth in range(1, len(parts)))


@QUICK
@given(st.text("a*?[]{},!#\\ ", min_size=1, max_size=6))
def test_a_literal_matches_its_path_alone(name):
    only = PathSet([literal(f"x{name}")])
    assert only.match(f"x{name}") and only.match(f"x{name}/below") and not only.match(f"x{name}a")


ODD_NAMES = ["a", "b", "c", "ab", "A.PY", "c.py", "b.md", ".a", "a.", "a ", "a::$DATA", "\u200ca"]


@settings(QUICK, max_examples=60)
@given(st.lists(st.tuples(st.sampled_from(["", "!"]), PATTERNS).map("".join), max_size=3), PATHS, st.booleans())
def test_names_that_no_pattern_singles_out_match_alike(patterns, directory, folded):
    for kind in (PathSet(patterns, folded=folded), Scope(patterns)):
        singles_out = names_singled_out([kind])
        for parent in ("", f"{directory}/"):
            assert len({kind.match(parent + name) for name in ODD_NAMES if not singles_out(name)}) <= 1
