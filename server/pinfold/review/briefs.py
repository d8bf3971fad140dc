"""What a review covers, and the brief that shows it to the reviewer."""

from collections import Counter
from collections.abc import Container

from pinfold import data
from pinfold.encoding import readable
from pinfold.guard.call import Call
from pinfold.guard.changes import changed_files
from pinfold.guard.decision import Code, Refusal
from pinfold.guard.result import fenced, one_line
from pinfold.review.context import ReviewContext
from pinfold.review.diffs import LARGEST_SHOWN, file_diff
from pinfold.review.snapshots import Difference, Snapshot
from pinfold.review.standing import code_content, describe_findings, verdicts_of
from pinfold.review.task import Task
from pinfold.review.verdicts import Listed, Review, open_findings

MOST_LISTED = 100
_MOST_COMPARED = 2500
_SYMLINK = "120000:"
_SHIPPED_PROMPTS = ("security", "tests", "browser")


def covering(context: ReviewContext, call: Call, review: Review, snapshot: Snapshot, task: Task | None) -> Review:
    """`review`, with the content as it is now and the files that its brief lists."""
    against_head, staged = snapshot.differences(snapshot.head), snapshot.staged()
    shown = snapshot.differences(review.base)
    uncommitted = {**staged, **against_head}
    sound_from_head = True
    if task:
        for path, (before, at_start) in task.start.left.items():
            shown[path] = (before, shown.get(path, ("", at_start))[1])
        shown = {path: versions for path, versions in shown.items() if versions[0] != versions[1]}
        shown = {path: versions for path, versions in shown.items() if not is_accepted(context, call, task, path)}
        earlier = snapshot.differences(task.start.head, task.start.tree)
        # `npm publish` ships the tree as it stands, with whatever was written before the task began.
        if "publish" not in call.policy.review.require:
            not_ours = earlier.keys() - snapshot.differences(task.start.head, snapshot.head).keys()
            uncommitted = {path: versions for path, versions in uncommitted.items() if path not in not_ours}
        # A commit would also hold what the file had gained before the task, so a gate needs that to be seen too.
        sound_from_head = bool({"commit", "publish"} & set(call.policy.review.require))
        if sound_from_head:
            shown = {path: (earlier.get(path, versions)[0], versions[1]) for path, versions in shown.items()}
    listed = []
    for path, (before, after) in sorted({**uncommitted, **shown}.items()):
        from_head = [against_head[path][0]] if sound_from_head and path in against_head else []
        only_staged = path not in shown and path not in against_head
        pointer = None if only_staged else snapshot.lfs_pointer(path, after)
        listed.append(Listed(path, (before, *from_head), (after, pointer) if pointer else (after,)))
    return review._replace(
        content=code_content(context, snapshot, review.content.anchor),
        listed=tuple(listed),
        staged=tuple(snapshot.held_back()),
    )


def is_accepted(context: ReviewContext, call: Call, task: Task, path: str) -> bool:
    return path in task.brought and task.brought[path] == context.fingerprint(path)


def also_changed(call: Call, task: Task, known: Container[str]) -> list[str]:
    """The other files that are as the task's calls left them, and not as they were. A snapshot misses ignored ones."""
    changes = [change for change in call.worktree.change_sets.since(task.start.change_set) if change.path not in known]
    return changed_files([it for it in changes if it.before != it.after == call.worktree.root.entry(it.path)])


def code_changes(
    context: ReviewContext, call: Call, review: Review, snapshot: Snapshot, task: Task | None
) -> tuple[str, str]:
    """The list of files with their diffstat, and the diff. Files past the list's end head the diff."""
    versions = [version for listed in review.listed for version in (listed.before[0], listed.after[0])]
    contents = snapshot.contents(versions, LARGEST_SHOWN)
    rows, diffs = [], []
    renames = _renames(review.listed, contents)
    sources = {old.path for old in renames.values()}
    for listed in (listed for listed in review.listed if listed.path not in sources):
        old = renames.get(listed.path, listed)
        sides = [_side(version, contents) for version in (old.before[0], listed.after[0])]
        lines = file_diff(context.workspace, call.paths, listed.path, *sides)
        added, removed = (sum(line.startswith(sign) for line in lines[2:]) for sign in "+-")
        status = "added" if not listed.before[0] else "deleted" if not listed.after[0] else "changed"
        if old is not listed:
            status, lines[0] = f"renamed {one_line(old.path)} ->", f"--- a/{one_line(old.path)}"
        rows.append(f"{status} {one_line(listed.path)} (+{added} -{removed})")
        diffs += lines
    unlisted = also_changed(call, task, {listed.path for listed in review.listed}) if task else []
    rows += [
        f"ignored by git, so not shown: {one_line(path)}" for path in sorted(context.workspace.git.ignored(unlisted))
    ]
    if rest := rows[MOST_LISTED:]:
        rows = [*rows[:MOST_LISTED], f"and {len(rest):,} more, listed at the start of the diff"]
    return "\n".join(rows) or "none", "\n".join([*rest, *diffs])


def _renames(files: tuple[Listed, ...], contents: dict[str, bytes]) -> dict[str, Listed]:
    """For an added file, the deleted one that has the same content, or else most of its lines and at least half."""
    deleted = [it for it in files if it.before[0] and not it.after[0]]
    added = [it for it in files if it.after[0] and not it.before[0]]
    same = {it.before[0]: it for it in deleted}
    found = {it.path: same.pop(it.after[0]) for it in added if it.after[0] in same}
    taken = set(found.values())
    added, deleted = [it for it in added if it.path not in found], [it for it in deleted if it not in taken]
    if not 0 < len(added) * len(deleted) <= _MOST_COMPARED:
        return found

    def lines(version: str) -> Counter[bytes]:
        return Counter(filter(bytes.strip, contents.get(version.partition(":")[2], b"").splitlines()))

    old = {it: lines(it.before[0]) for it in deleted}
    for listed in added:
        new = lines(listed.after[0])
        shares = {it: (new & had).total() / max(new.total(), had.total(), 1) for it, had in old.items()}
        if shares and shares[best := max(shares, key=shares.__getitem__)] >= 0.5:
            found[listed.path] = best
            del old[best]
    return found


def lane_prompt(context: ReviewContext, call: Call, review: Review, task: Task | None) -> str:
    settings = call.policy.review.of(review.lane)
    parts = [settings.prompt.strip()]
    if settings.prompt_file:
        parts.append(_prompt_file(context, call, review, task, settings.prompt_file))
    if not any(parts) and review.lane in _SHIPPED_PROMPTS:
        parts.append(data.prompt(f"lanes/{review.lane}"))
    if settings.browser and review.kind == "code":
        parts.append(data.prompt("briefs/screenshots"))
    return "".join(f"{part}\n\n" for part in parts if part)


def _prompt_file(context: ReviewContext, call: Call, review: Review, task: Task | None, path: str) -> str:
    """As it stood before the work. What is uncommitted at a task's start may be an agent's doing too."""
    with context.snapshot(call.paths) as snapshot:
        tree = review.base or snapshot.head
        if task:
            uncommitted = snapshot.differences(task.start.head, task.start.tree)
            links = {name for name, (_, after) in uncommitted.items() if after.startswith(_SYMLINK)}
            sources = links | _holding(uncommitted, path, snapshot.blob_in(task.start.tree, path))
            by_an_agent = any(call.worktree.change_sets.steps(1, task.start.receipt, sources))
            tree = task.start.head if by_an_agent else task.start.tree
        blob = snapshot.blob_in(tree, path)
        if task and (left := _holding(task.start.left, path, blob)):
            before = task.start.left[path if path in left else min(left)][0]
            blob = "" if before.startswith(_SYMLINK) else before.partition(":")[2]
        found = snapshot.contents([f":{blob}"], LARGEST_SHOWN).get(blob) if blob else None
    if call.paths.secret_rule(path) or not (text := (readable(found or b"") or "").strip()):
        reason = f"`{path}`, the prompt of lane `{review.lane}`, was no text file of the repo before this work began"
        hint = "the owner commits that file, or corrects the policy"
        raise Refusal(Code.NOT_FOUND, reason, rule=f"review.lane.{review.lane}.prompt_file", hint=hint)
    return call.mask(text)


def _holding(changed: dict[str, Difference], path: str, blob: str) -> set[str]:
    """Which of the changed files is the one at `path`. Behind a symlink, it is known by its content."""
    return {name for name, (_, after) in changed.items() if name == path or (blob and after.endswith(blob))}


def brief(context: ReviewContext, call: Call, review: Review, contract: str, task: Task | None, **changes: str) -> str:
    settings = call.policy.review
    findings = describe_findings(open_findings(verdicts_of(context, review.kind)))
    notes = "\n\n".join(note.text for note in task.notes) if task else ""
    return data.prompt(
        f"briefs/{review.kind}",
        review=review.id,
        lane=review.lane,
        contract=fenced(contract) if contract.strip() else data.prompt("briefs/no_contract"),
        notes=fenced(notes) if notes else "None.",
        findings=fenced(findings) if findings else "None.",
        rules=data.prompt(
            "briefs/rules",
            review=review.id,
            threshold=settings.threshold(review.lane, review.kind),
            fixes=data.prompt("briefs/inline_fixes" if settings.inline_fixes else "briefs/no_fixes"),
        ),
        **changes,
    )


def _side(version: str, contents: dict[str, bytes]) -> tuple[int, bytes | None] | None:
    mode, _, blob = version.partition(":")
    if mode == "160000":
        return int(mode, 8), f"submodule at {blob}\n".encode()
    return (int(mode, 8), contents.get(blob)) if version else None
