"""What the zygote does once, so that no server of the tests has to."""

import gc
import importlib
import os
import pkgutil
import sys
import tempfile
from unittest import mock

import anyio
import pytest  # noqa: F401  (a forked process imports the test runner's main module)

import pinfold
from pinfold import data
from pinfold.connection import connect
from pinfold.guard.models import validator_of
from pinfold.guard.policy.loading import PolicyChoice
from pinfold.secrets.credentials import known_patterns

LEFT_OUT = ("pinfold.__main__", "pinfold.runner", "pinfold.launcher", "pinfold.fronts.cli.run")
if sys.platform != "linux":
    LEFT_OUT += ("pinfold.sandbox.landlock", "pinfold.sandbox.namespaces")

gc.disable()
for module in pkgutil.walk_packages(pinfold.__path__, "pinfold."):
    if not module.name.startswith(LEFT_OUT):
        importlib.import_module(module.name)
for path in data.POLICIES.rglob("*.toml"):
    data.policy_data(str(path.relative_to(data.POLICIES).with_suffix("")))
known_patterns()
anyio.run(anyio.sleep, 0)

# These decisions compile the profile's patterns and the catalogue.
with (
    tempfile.TemporaryDirectory() as root,
    mock.patch.dict(os.environ, PINFOLD_STATE_DIR=f"{root}-state"),
    connect(root, PolicyChoice()) as connection,
):
    for tool in connection.tools.listed():
        validator_of(tool.schema)
    open(f"{root}/file", "x").close()
    connection.gate.check("write_file", {"path": "file", "content": ""})
    connection.gate.check("run_shell", {"command": "cat file | grep a && git status && python file && unlisted"})
gc.freeze()
gc.enable()
