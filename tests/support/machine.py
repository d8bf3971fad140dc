"""A machine in memory, for rating commands that must never be run."""

import posixpath
from dataclasses import replace

from pinfold.guard.invocation import Invocation
from pinfold.guard.paths import PathRules
from pinfold.guard.policy.compose import Narrowing, compose, parse_source
from pinfold.shell.analyze.analyzer import analyze
from pinfold.shell.analyze.check import check_command, rule_on
from pinfold.shell.parse.parser import parse
from support.policies import PROFILES, rules_from

ROOT = "/home/me/repo"
HOME = "/var/private/home"
FILES = ("README.md", ".env", "src/a.py", "package.json", "/etc/passwd", "/home/me/other/x")
SYSTEM = ("git", "gh", "cat", "curl", "env", "timeout", "make", "python", "npm", "uv", "sh", "xargs", "ls", "deploy")


class Machine:
    root = ROOT

    def __init__(self, policy="", *, untrusted=None, files=(), links=None, **flags):
        self.paths = rules_from(policy, **flags)
        if untrusted is not None:
            base, repo = (
                parse_source(name, f"version = 1\n{text}".encode(), PROFILES)
                for name, text in (("base.toml", policy), (".pinfold.toml", untrusted))
            )
            self.paths = PathRules(compose(base, repo, Narrowing(**flags)), lambda path: False)
        self.variables = {"HOME": HOME, "PATH": f"{ROOT}/.venv/bin:{ROOT}/tools:/usr/bin"}
        self.links = {posixpath.join(ROOT, path): target for path, target in (links or {}).items()}
        self.files = {posixpath.join(ROOT, path) for path in (*FILES, *files)} | {f"/usr/bin/{n}" for n in SYSTEM}
        self.has_background_job = False

    def resolve(self, path):
        real = "/"
        for part in path.split("/"):
            real = posixpath.normpath(posixpath.join(real, part))
            if real in self.links:
                real = self.resolve(posixpath.join(posixpath.dirname(real), self.links[real]))
        return real

    def exists(self, path):
        return path in self.links or self.resolve(path) in self.files or self.is_directory(path)

    def is_directory(self, path):
        start = self.resolve(path).rstrip("/") + "/"
        return any(file.startswith(start) for file in self.files)

    def find_program(self, name):
        paths = (f"{folder}/{name}" for folder in self.variables["PATH"].split(":"))
        return next((path for path in paths if self.exists(path)), None)

    def is_private(self, path):
        return (path + "/").startswith(("/tmp/", HOME + "/"))

    def is_readable_outside(self, path):
        return (path + "/").startswith(("/usr/", "/bin/"))

    def check(self, command):
        return check_command(command, ROOT, self)

    def decide(self, command):
        return _as_stored(self.check(command).decision)

    def rule(self, command):
        """The ruling just before the spawn of the command's last program."""
        calls = [part for part in analyze(parse(command), ROOT, self.variables) if isinstance(part, Invocation)]
        ruling = rule_on(calls[-1], self)
        return ruling._replace(decision=_as_stored(ruling.decision))

    def verdict(self, command):
        """`E2` if it runs unasked, `E2 ask` or `unlisted` if it asks, `E5`, or the code of its refusal."""
        decision = self.decide(command)
        if decision.answer == "deny":
            return "E5" if decision.rule == "E5 never runs" else decision.code.value
        if any(key.startswith("unlisted") for key in decision.asks):
            return "unlisted"
        return decision.effect.name + (" ask" if decision.answer == "ask" else "")


def _as_stored(decision):
    """With its approval keys spelt as the store has them, which no release may change."""
    return replace(decision, asks=frozenset(map(str, decision.asks)))
