"""Our models against pydantic's, on the same declarations."""

import importlib
import json
import pkgutil
import random
from typing import Annotated, Literal, get_args, get_origin

import pydantic
import pytest

from pinfold import review, tools
from pinfold.guard.models import Field, Model, as_data, validator_of
from pinfold.guard.policy.schema import Limits, Paths, PolicyFile
from pinfold.review.task import Note, Start, Task
from support.schema import as_pydantic

TEXTS = ["", " ", "a", "1", "true", "E2", "HIGH", "src/", "../x", "/opt", "https://example.com", "a\0", "x" * 5000]
ANYTHING = [
    *TEXTS,
    None,
    True,
    -1,
    0,
    1,
    300,
    2**31,
    2**63,
    0.5,
    2.0,
    float("inf"),
    [],
    ["a"],
    ["a"] * 60,
    {},
    {"a": 1},
]


def models_below(base):
    return [model for child in base.__subclasses__() for model in (child, *models_below(child))]


def every_model():
    for package in (review, tools):
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            importlib.import_module(module.name)
    return sorted((it for it in models_below(Model) if it.model_fields), key=lambda it: it.__name__)


def value_for(kind, rng):
    """Mostly of the right shape, so that inner parts are reached."""
    origin, parts = get_origin(kind), get_args(kind)
    if rng.random() < 0.1:
        return rng.choice(ANYTHING)
    if origin is Literal:
        return rng.choice(parts)
    if origin is list:
        return [value_for(parts[0], rng) for _ in range(rng.randrange(3))]
    if origin is dict:
        return {rng.choice(TEXTS): value_for(parts[1], rng)}
    if parts:
        return value_for(parts[0], rng)
    if isinstance(kind, type) and issubclass(kind, Model):
        chosen = [(name, it) for name, it in kind.model_fields.items() if rng.random() < (0.3 if it.default else 0.9)]
        return {it.alias or name: value_for(it.annotation, rng) for name, it in chosen}
    return rng.choice([it for it in ANYTHING if type(it) is kind] or ANYTHING)


def outcome(model, value):
    try:
        made = model.model_validate(value)
    except pydantic.ValidationError as invalid:
        return [(error["type"], error["loc"], error["msg"]) for error in invalid.errors()]
    return made.model_dump(), made.model_fields_set


@pytest.mark.parametrize("model", every_model(), ids=lambda it: it.__name__)
def test_values_and_errors_are_pydantics(model):
    rng = random.Random(0)
    outcomes = [
        (outcome(model, it), outcome(as_pydantic(model), it)) for it in (value_for(model, rng) for _ in range(150))
    ]
    assert [pair for pair in outcomes if pair[0] != pair[1]] == []
    assert {type(ours) for ours, _ in outcomes} == {list, tuple}


@pytest.mark.parametrize(
    "kind", [set[str], int | str, bytes, Annotated[int, Field(max_length=1)], Annotated[Limits, Field(gt=0)]]
)
def test_a_declaration_that_would_go_unchecked_is_an_error(kind):
    class Odd(Model):
        value: kind

    with pytest.raises(TypeError):
        validator_of(Odd)


def test_a_model_is_a_frozen_value():
    limits = Limits(jobs=2)
    with pytest.raises(AttributeError):
        limits.jobs = 3
    changed = limits.model_copy(update={"wait_s": 1})
    assert (limits.model_fields_set, changed.model_fields_set) == ({"jobs"}, {"jobs", "wait_s"})
    assert len({limits, changed, Limits(jobs=2, wait_s=1)}) == 2
    assert PolicyFile(version=1).paths.write is not Paths().write


def test_a_stored_value_opens_whole_with_keys_missing_or_added():
    task = Task(1, True, "g", Start("t", "h", {}, 2, 3, {"a": ("b", "c")}), scopes=(("a", "b"),), notes=(Note("n", 1),))
    stored = json.loads(json.dumps(as_data(task))) | {"of_a_later_release": 1}
    assert stored["notes"] == [{"text": "n", "after_verdict": 1}]
    del stored["brought"], stored["lesson"]
    assert validator_of(Task).validate_python(stored) == task
    del stored["goal"]
    with pytest.raises(pydantic.ValidationError):
        validator_of(Task).validate_python(stored)
