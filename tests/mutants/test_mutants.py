"""A refactoring must not silently retire a mutant."""

import ast
import re

import pytest

from mutants import CHECKOUT, PACKAGE, load_mutants

MUTANTS = load_mutants()


@pytest.mark.parametrize("mutant", MUTANTS, ids=str)
def test_a_mutant_still_applies_and_its_tests_exist(mutant):
    assert mutant.mutated(PACKAGE) != (PACKAGE / mutant.file).read_text()
    assert mutant.tests
    for test in mutant.tests:
        file, function = re.match(r"(.+?)::(\w+)", test).groups()
        assert f"\ndef {function}(" in (CHECKOUT / "tests" / file).read_text()


def test_every_check_that_the_guard_is_given_has_a_mutant():
    tree = ast.parse((PACKAGE / "connection.py").read_text())
    calls = [node for node in ast.walk(tree) if isinstance(node, ast.Call)]
    first, second = (node for node in calls if ast.unparse(node.func) in ("Checks", "ChangeChecks"))
    lists = [given for given in (*first.keywords, *second.keywords) if given.arg != "on_changes"]
    entries = [ast.unparse(entry) for given in lists for entry in getattr(given.value, "elts", [given])]
    removed = {mutant.old.removesuffix(",") for mutant in MUTANTS if mutant.file == "connection.py"}
    assert set(entries) <= removed
