"""The catalogue against its own examples. Nothing here is run."""

import re
from collections import Counter

import pytest

from pinfold import data
from pinfold.commands.marks import parse_marks
from pinfold.shell.analyze.check import rating_context
from support.machine import Machine

FAMILIES = {family: data.policy_data(f"catalogue/{family}") for family in data.policy_names("catalogue")}
KEYS = {"rate", "operands", "options", "examples", "why", "hint", "logins", "aliases", "single_dash", "options_first"}
KEYS |= {"undoable"}


def rules(family):
    return {match: table for match, table in FAMILIES[family].items() if match != "kinds"}


@pytest.mark.parametrize("family", FAMILIES)
def test_every_example_gets_its_verdict(family):
    machine = Machine('max_effect = "E4"')
    expected = {
        command: verdict
        for table in rules(family).values()
        for verdict, commands in table["examples"].items()
        for command in commands
    }
    wrong = [
        (command, verdict, got) for command, verdict in expected.items() if (got := machine.verdict(command)) != verdict
    ]
    assert not wrong, "\n".join(map(str, wrong))


@pytest.mark.parametrize("family", FAMILIES)
def test_every_rule_is_well_formed(family):
    kinds = FAMILIES[family].get("kinds", {})
    for cases in kinds.values():
        for regex in cases:
            re.compile(regex)
    for match, table in rules(family).items():
        assert set(table) <= KEYS, match
        assert any(table["examples"].values()), match
        for marks in (table.get("rate", ""), *table.get("options", {}), *table.get("operands", [])):
            parse_marks(marks.removesuffix("..."), kinds)
        spellings = re.split(r"[\s|]+", " ".join(table.get("options", {}).values()).strip())
        assert [name for name, count in Counter(spellings).items() if count > 1] == [], match


def test_a_program_belongs_to_one_family():
    names = Counter(name for family in FAMILIES for name in rating_context().catalogue.programs(f"catalogue/{family}"))
    assert [name for name, count in names.items() if count > 1] == []


@pytest.mark.parametrize("family", FAMILIES)
def test_every_program_is_found_by_its_familys_headings(family):
    catalogue = rating_context().catalogue
    programs = catalogue.programs(f"catalogue/{family}")
    assert [name for name, entry in programs.items() if catalogue.find(name)[1] is not entry] == []
