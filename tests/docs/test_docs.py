"""The docs' examples run, and what they point at exists."""

import json
import re
import shlex
import subprocess
from pathlib import Path

import pytest

from pinfold.connection import connect, load_source
from pinfold.fronts.cli.verbs import VERBS, pinfold
from pinfold.guard.decision import Code
from pinfold.guard.policy.loading import PolicyChoice
from pinfold.guard.policy.schema import Limits

TOP = Path(__file__).parents[2]
PAGES = {
    str(path.relative_to(TOP)): path.read_text() for path in sorted([*TOP.glob("*.md"), *TOP.glob("docs/**/*.md")])
}
CITING = ("docs/sandbox.md", "docs/threat-model.md")


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGES[page], re.DOTALL | re.MULTILINE)


def test_every_policy_in_the_docs_loads():
    policies = [block for page in PAGES for block in blocks(page, "toml") if block.startswith("version")]
    assert len(policies) >= 4
    for policy in policies:
        load_source("the example", policy.encode())


def test_the_policy_pages_session(repo, cli):
    repo.write(".pinfold.toml", blocks("docs/policy.md", "toml")[0])
    cli("trust", "--yes")
    session = re.findall(r"^\$ pinfold (.*)\n(.*)", blocks("docs/policy.md", "console")[0], re.MULTILINE)
    assert len(session) == 4
    assert [(command, cli(*shlex.split(command)).out.splitlines()[0]) for command, _ in session] == session


@pytest.mark.slow
def test_the_readmes_excerpt_is_what_the_demo_prints(cli):
    demo = cli("demo")
    assert demo.status == 0, demo.out + demo.err
    (excerpt,) = blocks("README.md", "text")
    printed = iter(line.strip() for line in demo.out.splitlines())
    assert [line for line in excerpt.splitlines() if line.strip() and line.strip() not in printed] == []


def test_mcp_json_works_as_it_stands(repo):
    config = json.loads((TOP / "mcp.json").read_text())
    assert json.loads(blocks("README.md", "json")[0]) == config
    server = config["mcpServers"]["pinfold"]
    ping = b'{"jsonrpc": "2.0", "id": 1, "method": "ping"}\n'
    done = subprocess.run([server["command"], *server["args"]], cwd=repo.path, input=ping, capture_output=True)
    assert json.loads(done.stdout) == {"jsonrpc": "2.0", "id": 1, "result": {}}


def cited_tests(page):
    """Test functions, files and directories, outside examples."""
    prose = re.sub(r"^```.*?^```", "", PAGES[page], flags=re.DOTALL | re.MULTILINE)
    suite = "|".join(path.name for path in TOP.glob("tests/[a-z]*/"))
    return set(re.findall(rf"\btest_\w+(?:\.py)?|\btests/(?:{suite})/", prose))


@pytest.mark.parametrize("page", CITING)
def test_the_cited_tests_exist(page):
    known = {
        name for path in TOP.glob("tests/**/test_*.py") for name in re.findall(r"def (test_\w+)", path.read_text())
    }
    assert len(cited_tests(page)) > 10
    assert cited_tests(page) - known == set()


@pytest.mark.parametrize("page", [page for page in PAGES if page not in (*CITING, "CONTRIBUTING.md")])
def test_no_other_page_cites_a_test(page):
    assert cited_tests(page) == set()


def test_the_readme_lists_every_page():
    assert [page for page in PAGES if page != "README.md" and f"]({page})" not in PAGES["README.md"]] == []


@pytest.mark.parametrize("page", PAGES)
def test_what_a_page_names_exists(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", PAGES[page]):
        path = (TOP / page).parent / target if target else TOP / page
        headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE) if anchor else []
        assert path.exists() and (
            not anchor or anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]
        ), f"{target}#{anchor}"
    modules = re.findall(
        r"`((?:fronts|guard|launcher|review|tools|shell|commands|sandbox|secrets|git|store)/[\w/]+\.py)`", PAGES[page]
    )
    assert [module for module in modules if not (TOP / "server/pinfold" / module).exists()] == []


def test_the_reference_tables_are_complete(repo):
    with connect(str(repo.path), PolicyChoice()) as connection:
        tools = {tool.name: tool.schema for tool in connection.tools.listed()}
    for name, tool in tools.items():
        arguments = ", ".join(f"`{key}{'?' if field.default else ''}`" for key, field in tool.model_fields.items())
        assert f"| `{name}` | {arguments} |".replace("  ", " ") in PAGES["docs/tools.md"]
    assert [code for code in Code if f"`{code}`" not in PAGES["docs/tools.md"]] == []
    assert [key for key, value in Limits() if f"| `{key}` | {value} |" not in PAGES["docs/policy.md"]] == []


def test_every_verb_has_help_with_an_example(cli):
    groups = {verb: pinfold.get_command(None, verb) for verb in VERBS}
    verbs = [
        [verb, *sub]
        for verb, command in groups.items()
        for sub in [[], *([name] for name in getattr(command, "commands", ()))]
    ]
    for words in verbs:
        assert re.search(r"Examples?\b.*\n +.*pinfold ", cli(*words, "--help").out), words
    assert cli("--version").out.startswith("pinfold 0.")


def test_the_shell_completes_verbs_and_a_pipe_gets_no_colour(cli):
    asked = {"_PINFOLD_COMPLETE": "bash_complete", "COMP_WORDS": "pinfold ch", "COMP_CWORD": "1"}
    assert cli(env=asked).out == "plain,check\n"
    assert "\x1b" not in cli("check", "read", ".env").out
