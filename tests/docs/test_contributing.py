"""The contributor's examples work as they stand, and the architecture's trail leads through real code."""

import ast
import re
import tomllib
from pathlib import Path

from pinfold import data
from pinfold.connection import connect
from pinfold.guard.call import Caller
from pinfold.guard.policy.loading import PolicyChoice
from pinfold.shell.analyze.check import rating_context
from support.machine import Machine

TOP = Path(__file__).parents[2]


def example(language):
    return re.search(rf"^```{language}\n(.*?)^```", (TOP / "CONTRIBUTING.md").read_text(), re.DOTALL | re.MULTILINE)[1]


def test_the_example_tool_works_and_is_guarded(repo):
    repo.write(".env", "A=1\n")
    module = {}
    exec(example("python"), module)
    with connect(str(repo.path), PolicyChoice()) as connection:
        connection.tools.add(module["CountLines"]())
        results = [connection.gate.call("count_lines", {"path": it}, Caller("tests")) for it in ("src/app.py", ".env")]
    assert (results[0].text, results[1].facts["code"]) == ("2 lines", "secret_path")


def test_the_example_entry_gets_its_verdicts(monkeypatch, request):
    entry, shipped = tomllib.loads(example("toml")), data.policy_data
    monkeypatch.setattr(data, "policy_data", lambda name: shipped(name) | (entry if name == "catalogue/text" else {}))
    headings = data.policy_headings
    monkeypatch.setattr(data, "policy_headings", lambda name: headings(name) + example("toml"))
    rating_context.cache_clear()
    request.addfinalizer(rating_context.cache_clear)
    verdicts = {Machine().verdict(command): [command] for (command,) in entry["frobnicate"]["examples"].values()}
    assert verdicts == entry["frobnicate"]["examples"]


def test_every_step_of_the_architecture_names_real_code():
    steps = re.findall(r"`([\w/]+\.py)`: `([\w.]+)`", (TOP / "docs/architecture.md").read_text())
    assert len(steps) > 25
    for file, name in steps:
        node = ast.parse((data.PACKAGE / file).read_text())
        for part in name.split("."):
            node = next((child for child in node.body if getattr(child, "name", None) == part), None)
            assert node, (file, name)
