"""Building the effective policy from profiles, policy files and narrowing flags."""

import difflib
import re
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, get_args

from pydantic_core import ValidationError

from pinfold.guard.decision import Code, Effect, Refusal
from pinfold.guard.globs import PathSet, Scope
from pinfold.guard.policy.layers import Layer, Policy, Role
from pinfold.guard.policy.schema import (
    SEVERITIES,
    Approvals,
    Blocking,
    LaneSettings,
    Limits,
    PolicyFile,
    Review,
    Server,
    Table,
    names_a_file,
)

_ADDED_LISTS = ("protect", "secrets", "scratch", "deny")


class Source(NamedTuple):
    """A policy file as written, and with its profile filled in."""

    name: str
    written: PolicyFile
    full: PolicyFile
    tables: tuple[dict[str, Any], dict[str, Any]] = ({}, {})
    """The same two as plain data, for a file that extends this one."""


class Narrowing(NamedTuple):
    """The flags that narrow a policy."""

    max_effect: Effect | None = None
    write: tuple[str, ...] = ()
    allow: tuple[str, ...] = ()
    role: Role = "implementer"


def parse_source(name: str, data: bytes, profiles: Mapping[str, dict[str, Any]]) -> Source:
    """One file by itself. If it extends another, `extended` completes it."""
    written = _validate(name, table := parse_table(name, data))
    full = _over_profile(table, "standard" if names_a_file(written.extends) else written.extends, profiles)
    return Source(name, written, _validate(name, full), (table, full))


def extended(own: Source, base: Source) -> Source:
    """What the other file says counts as written here, and its command rules stay."""
    written, full = (_over(own.tables[0], table, (*_ADDED_LISTS, "rule")) for table in base.tables)
    return Source(own.name, _validate(own.name, written), _validate(own.name, full), (written, full))


def parse_table(name: str, data: bytes) -> dict[str, Any]:
    try:
        text = data.decode("utf-16" if data.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8-sig")
        return tomllib.loads(text.replace("\r\n", "\n").replace("\r", "\n"))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise _broken(name, f"line {line} is not UTF-8", "save the file as UTF-8") from None
    except (ValueError, RecursionError) as error:
        raise _broken(name, f"it is not valid TOML: {error}", _toml_hint(text, str(error))) from None


def profile_source(name: str, profiles: Mapping[str, dict[str, Any]]) -> Source:
    table = {"version": 1, "extends": name}
    return Source(
        f"the profile `{name}`", _validate(name, table), _validate(name, _over_profile(table, name, profiles))
    )


def compose(base: Source, repo: Source | None, flags: Narrowing, above: Sequence[Source] = ()) -> Policy:
    """A call must pass `base`, `repo` and the files above the root; what is granted comes from `base` alone."""
    sources = [base, *([repo] if repo else []), *above]
    review, limits = base.full.review, base.full.limits
    for source in sources[1:]:
        review, limits = _stricter_review(review, source.written.review), _lower_limits(limits, source.written.limits)
    return Policy(
        layers=(*(Layer.of_file(source.name, source.full) for source in sources), *_flag_layers(flags, review)),
        scratch=PathSet(base.full.paths.scratch),
        owner_secrets=tuple(PathSet(source.written.paths.secrets, folded=True) for source in sources),
        loadable_secrets=PathSet(base.full.environment.secrets),
        allow_credentials=PathSet(base.full.paths.allow_credentials),
        environment=base.full.environment,
        servers=base.full.servers,
        approvals=_stricter_approvals(base.full.approvals, [source.written.approvals for source in sources[1:]]),
        review=review,
        limits=limits,
        role=flags.role,
    )


def _flag_layers(flags: Narrowing, review: Review) -> list[Layer]:
    layers = []
    if flags.max_effect is not None:
        cap = min(flags.max_effect, Effect.PUBLISH)
        layers.append(Layer("the --max-effect flag", max_effect=cap, ask_up_to=cap))
    if flags.write:
        layers.append(Layer("the --write flag", write=Scope(flags.write)))
    if flags.allow:
        layers.append(Layer("the --allow flag", only=flags.allow))
    if flags.role == "reviewer":
        cap = Effect.EDIT if review.inline_fixes else Effect.COMPUTE
        layers.append(Layer("the reviewer role", max_effect=cap, ask_up_to=cap))
    return layers


def _lower_limits(base: Limits, repo: Limits) -> Limits:
    return base.model_copy(update={key: min(getattr(base, key), getattr(repo, key)) for key in repo.model_fields_set})


def _stricter_approvals(base: Approvals, others: list[Approvals]) -> Approvals:
    """Of each key's values the lower is the stricter: false, `ask`, and fewer days."""
    for other in others:
        lower = {key: min(getattr(base, key), getattr(other, key)) for key in other.model_fields_set}
        base = base.model_copy(update=lower)
    return base


def _stricter_review(base: Review, written: Review) -> Review:
    repo = base.model_copy(update={key: getattr(written, key) for key in written.model_fields_set})
    # Lanes that the base only has by default are not the operator's wish.
    base_lanes = base.lanes if "lanes" in base.model_fields_set or base.require else []
    lanes = base_lanes + repo.lanes
    settings = {name: _stricter_lane(name, base, written, name in base_lanes) for name in base.lane | written.lane}
    if all(name in settings and (settings[name].advisory or settings[name].paths) for name in lanes):
        lanes += base.lanes  # or a change could count as approved that no one has seen
    return Review(
        lane=settings,
        require=list(dict.fromkeys(base.require + repo.require)),
        lanes=list(dict.fromkeys(lanes)),
        independent=base.independent or repo.independent,
        inline_fixes=base.inline_fixes and repo.inline_fixes,
        blocking=Blocking(
            plan=min(base.blocking.plan, repo.blocking.plan, key=SEVERITIES.index),
            code=min(base.blocking.code, repo.blocking.code, key=SEVERITIES.index),
        ),
        max_rounds=min(base.max_rounds, repo.max_rounds),
    )


def _stricter_lane(name: str, base: Review, written: Review, is_required: bool) -> LaneSettings:
    """A file sets up the lanes that it adds. Of the others it can't choose the prompt, since that may be a lax one."""
    ours, theirs = base.of(name), written.of(name)
    thresholds = [base.threshold(name, "plan" if name == "plan" else "code"), theirs.blocking]
    blocking = min(filter(None, thresholds), key=SEVERITIES.index) if theirs.blocking else ours.blocking
    if not (is_required or name in (*base.lane, "code", "plan")):
        return theirs.model_copy(update={"blocking": blocking, "model": None})
    if not (name in written.lanes and (written.require or "lanes" in written.model_fields_set)):
        theirs = ours.model_copy(update={key: getattr(theirs, key) for key in theirs.model_fields_set})
    stricter = {
        "paths": ours.paths if ours.paths == theirs.paths else None,
        "advisory": ours.advisory and theirs.advisory,
        "browser": ours.browser or theirs.browser,
    }
    return ours.model_copy(update={"blocking": blocking, **stricter})


def _over_profile(table: dict[str, Any], name: str, profiles: Mapping[str, dict[str, Any]]) -> dict[str, Any]:
    profile = profiles[name]
    return _over(table, _over_profile(profile, profile["extends"], profiles) if "extends" in profile else profile)


def _over(table: dict[str, Any], base: dict[str, Any], lists: Sequence[str] = _ADDED_LISTS) -> dict[str, Any]:
    merged = dict(base)
    for key, value in table.items():
        inherited = merged.get(key)
        if isinstance(inherited, dict):
            added = {part: inherited[part] + value[part] for part in lists if part in inherited and part in value}
            if "lane" in inherited and "lane" in value:
                added["lane"] = _over(value["lane"], inherited["lane"])
            value = {**inherited, **value, **added}
        merged[key] = value
    return merged


def _validate(name: str, table: dict[str, Any]) -> PolicyFile:
    try:
        return PolicyFile.model_validate(table)
    except ValidationError as invalid:
        # A misspelt key often explains the other errors.
        error = min(invalid.errors(), key=lambda error: error["type"] != "extra_forbidden")
    key = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in error["loc"]).lstrip(".")
    key = key.removesuffix(".[key]")
    if error["type"] == "extra_forbidden":
        raise _broken(name, f"`{key}` is not a known key", _key_hint(key))
    if key == "version":
        raise _broken(
            name, "`version` must be 1", "put `version = 1` on the first line, without quotes, or upgrade Pinfold"
        )
    if error["type"] == "missing":
        raise _broken(name, f"`{key}` is missing", "add it")
    if error["type"] == "value_error":
        problem, _, fix = error["msg"].removeprefix("Value error, ").partition("; ")
        raise _broken(name, f"`{key}`: {problem}", fix or "correct it")
    fix = error["msg"].replace("Input should be", "make it")
    if error["type"] == "list_type":
        fix = "write `[[commands.rule]]`" if key == "commands.rule" else 'write a list, as in `["a", "b"]`'
    if error["type"] == "string_pattern_mismatch":
        fix = "use a-z, 0-9, `-` and `_`" if key.startswith("review.") else "name a program, as in `make deploy`"
    if error["type"] == "model_type":
        fix = f"make it a table, such as `[{key}]`"
    raise _broken(name, f"`{key}` can't be `{error['input']}`", fix)


def _key_hint(key: str) -> str:
    known = list(_keys(PolicyFile))
    if server := re.match(r"servers\.[^.]+\.", key):
        known = list(_keys(Server, server[0]))
    wrong = re.sub(r"\[\d+\]", "", key)
    if key.startswith("review.lane."):
        known = [f"{key.rpartition('.')[0]}.{name}" for name in LaneSettings.model_fields]
    elsewhere = [name for name in known if name.rpartition(".")[2] == wrong.rpartition(".")[2]]
    near = elsewhere or difflib.get_close_matches(wrong.lower(), known, n=1, cutoff=0.5)
    return f"did you mean `{near[0]}`?" if near else "remove it; docs/policy.md lists the keys"


def _keys(table: type[Table], prefix: str = "") -> Iterator[str]:
    for name, info in table.model_fields.items():
        yield (key := prefix + (info.alias or name))
        inner = next(iter(get_args(info.annotation)), info.annotation)  # of a list, or of an optional table
        if isinstance(inner, type) and issubclass(inner, Table):
            yield from _keys(inner, f"{key}.")


def _toml_hint(text: str, message: str) -> str:
    position = re.search(r"line (\d+)", message)
    line = (text.splitlines() or [""])[min(int(position[1]), len(text.splitlines())) - 1] if position else ""
    if re.search("[\u2018\u2019\u201c\u201d]", line):
        return "replace the curly quotes with straight ones"
    if odd := re.search("[\u00a0\u2000-\u200f\u202f\u3000\ufeff]", line):
        return f"replace the invisible character U+{ord(odd[0]):04X} with a plain space"
    if line.startswith("```"):
        return "remove the lines of the Markdown fence"
    if "\\" in line:
        return "separate folders with `/`, or put the text in single quotes"
    if "overwrite" in message or "twice" in message:
        return "give each key and table once"
    return 'write `key = "text"` with quotes around text, and close every list'


def _broken(name: str, problem: str, fix: str) -> Refusal:
    return Refusal(Code.POLICY_ERROR, f"`{name}` is broken: {problem}", hint=fix)
