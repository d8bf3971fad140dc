"""The effective policy, the task and the reviews as plain data, for people and programs."""

from typing import Any

from pinfold.guard.changes import changed_files
from pinfold.guard.paths import PathRules
from pinfold.review.context import ReviewContext
from pinfold.review.standing import Standing, code_standing, plan_standing


def describe_policy(paths: PathRules) -> dict[str, Any]:
    policy = paths.policy
    return {
        "sources": [layer.source for layer in policy.layers],
        "digest": policy.digest,
        "role": policy.role,
        "max_effect": policy.max_effect.name,
        "ask_up_to": policy.ask_up_to.name,
        "write": paths.describe_scope(),
        "protect": list(dict.fromkeys(pattern for layer in policy.layers for pattern in layer.protect.patterns)),
        "secrets": list(dict.fromkeys(pattern for layer in policy.layers for pattern in layer.secrets.patterns)),
        "scratch": list(policy.scratch.patterns),
        "only": [list(layer.only) for layer in policy.layers if layer.only is not None],
        "rules": [
            {
                "match": rule.match,
                "effect": None if rule.effect is None else rule.effect.name,
                "decision": rule.decision,
            }
            for layer in policy.layers
            for rule in layer.rules
        ],
        "approvals": policy.approvals.model_dump(),
        "review": policy.review.model_dump(),
        "limits": policy.limits.model_dump(),
        "needs_trust": list(policy.needs_trust),
        "warnings": list(policy.warnings),
    }


def describe_task(context: ReviewContext) -> dict[str, Any]:
    """The active task, or else the latest."""
    task = context.tasks.active() or next(iter(context.tasks.recent(1)), None)
    if task is None:
        return {"active": False}
    # The owner's task stays active when it is done, and so its files can change again.
    reopened = (
        task.active and task.state == "done" and changed_files(context.workspace.change_sets.since(task.verified_at))
    )
    return {
        "id": task.id,
        "active": task.active,
        "by": "owner" if task.by_owner else "agent",
        "state": "open" if reopened else task.state,
        "goal": task.goal,
        "plan": task.plan,
        "write": [list(scope) for scope in task.scopes],
        "targets": list(task.targets),
        "checks": list(task.checks),
        "max_files": task.max_files,
        "needs_review": task.needs_review,
        "notes": [note.text for note in task.notes],
        "summary": task.summary,
        "errors": list(task.errors),
        "ran": [{"command": check.command, "exit_code": check.exit_code} for check in task.ran],
        "changed": list(task.changed),
        "todos": [todo._asdict() for todo in task.todos],
        "lesson": task.lesson,
    }


def describe_reviews(context: ReviewContext, paths: PathRules, code: Standing | None = None) -> dict[str, Any]:
    return {**(code or code_standing(context, paths)).as_data(), "plan": plan_standing(context, paths).as_data()}
