"""One client of a workspace, and the one place where the guard is put together: its checks and its tools."""

from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from functools import cache, cached_property, partial

from pinfold.guard.call import ChangeChecks, Checks, Principal
from pinfold.guard.decision import Refusal
from pinfold.guard.gate import Gate
from pinfold.guard.paths import PathRules
from pinfold.guard.policy.compose import Source, parse_source
from pinfold.guard.policy.layers import Policy
from pinfold.guard.policy.loading import Policies, PolicyChoice, profiles
from pinfold.guard.registry import Registry
from pinfold.notifications import Notifier
from pinfold.review import gates
from pinfold.review.context import ReviewContext
from pinfold.secrets import calls
from pinfold.tools.shell.jobs import Job, Jobs
from pinfold.upstream.servers import Servers
from pinfold.workspace import Workspace


class Connection:
    """A role under a policy, with jobs and standing approvals of its own. A front hands every call to its `gate`."""

    def __init__(self, workspace: Workspace, choice: PolicyChoice) -> None:
        self.workspace = workspace
        self.jobs = Jobs()
        self.review = ReviewContext(workspace)
        self._notifier = Notifier(self.review)
        policies = Policies(workspace.root.path, workspace.directories, choice, load_source)
        setup = [choice.base, choice.flags._asdict(), workspace.sandbox_choice]
        self._principal = Principal(policies, self.review, lambda path: path in workspace.git.head_paths(), setup)
        workspace.rules = workspace.rules or self.rules
        self.jobs.on_start = self._watch_for_a_browser
        self._checks = partial(_checks, workspace, self.review, self._notifier)
        self.servers = Servers(workspace, self.jobs, self._principal, self._checks)

    @cached_property
    def tools(self) -> Registry:
        tools = _tools(self.workspace, self.jobs, self.review)
        tools.sources.append(self.servers)
        return tools

    @cached_property
    def gate(self) -> Gate:
        return self.bare_gate.with_tools(self.tools)

    @cached_property
    def bare_gate(self) -> Gate:
        """The same gate with no tools, for a front that brings the one it needs and so imports no other."""
        checks = self._checks()
        checks = checks._replace(after_call=(*checks.after_call, self.servers.after_call))
        return Gate(self.workspace, self._principal, Registry(), checks)

    def rules(self) -> PathRules:
        return self._principal.rules()

    def warm_up(self) -> None:
        """Do now what the first calls would wait for. They report whatever fails here."""
        # In an editable install, a module that loads after the agent's first edit could be the agent's.
        import pinfold.network.owner
        import pinfold.sandbox.environment.builder
        import pinfold.tools.shell.running  # noqa: F401

        self._checks().on_changes()
        self.workspace.warm_up()
        with suppress(Refusal, OSError):
            self.workspace.context.secret_files.masked(self.rules())
            self.workspace.sandbox()

    def close(self) -> None:
        self.servers.close()
        self.jobs.close()
        self._notifier.close()

    def _watch_for_a_browser(self, job: Job, policy: Policy) -> None:
        from pinfold.review.review_tools import watch_for_a_browser

        watch_for_a_browser(self.review, policy, job)


@contextmanager
def connect(root: str, choice: PolicyChoice, sandbox_choice: str = "auto") -> Iterator[Connection]:
    """A workspace with one connection."""
    with closing(Workspace(root, sandbox_choice)) as workspace, closing(Connection(workspace, choice)) as connection:
        yield connection


def load_source(name: str, content: bytes) -> Source:
    """Parse a policy file, and try its rules on their examples."""
    source = parse_source(name, content, profiles())
    if rules := source.written.commands.rule:
        from pinfold.shell.analyze.check import check_examples  # slow to import, and most policies have no rule

        check_examples(name, rules)
    return source


def _checks(workspace: Workspace, review: ReviewContext, notifier: Notifier) -> Checks:
    """Every check that git, secrets and reviews add to the guard's own, in the order that they run."""
    credentials = workspace.credentials
    return Checks(
        secrets=credentials,
        tasks=review,
        before_call=(
            partial(calls.decide_command, credentials),
            partial(calls.decide_forward, credentials),
            partial(gates.decide_call, review),
        ),
        on_changes=cache(partial(_change_checks, workspace, review)),
        after_call=(
            notifier.note_result,
            review.screenshots.note_result,
        ),
    )


def _change_checks(workspace: Workspace, review: ReviewContext) -> ChangeChecks:
    from pinfold.git.checks.fetches import refuse_fetching_local_commits
    from pinfold.git.checks.going_back import refuse_broken_repo
    from pinfold.git.checks.inspection import inspect_git, refuse_bare_repo_by_undo
    from pinfold.git.checks.pushes import refuse_unjudged_paths
    from pinfold.review import egress
    from pinfold.secrets import checks as secrets
    from pinfold.secrets import instructions
    from pinfold.tools.shell.push_terms import refuse_other_commits

    git, credentials = workspace.git, workspace.credentials
    return ChangeChecks(
        inspect_git=partial(inspect_git, git),
        before_commit=(
            partial(secrets.refuse_additions, credentials),
            partial(instructions.refuse_loading, workspace.context.secret_files),
            partial(refuse_bare_repo_by_undo, git),
            partial(refuse_broken_repo, git),
            partial(gates.require_approved_plan, review),
            partial(gates.require_approved_commits, review),
            partial(gates.limit_file_count, review),
        ),
        before_egress=(
            refuse_other_commits,
            partial(egress.require_approved_egress, review),
            secrets.refuse_hooks_beside_logins,
            refuse_fetching_local_commits,
            refuse_unjudged_paths,
            partial(egress.require_approved_pushed_commits, review),
            partial(instructions.refuse_pushing_loads, workspace.context.secret_files),
            partial(secrets.refuse_sending, credentials),
        ),
    )


def _tools(workspace: Workspace, jobs: Jobs, review: ReviewContext) -> Registry:
    from pinfold.review.finish_task import FinishTask
    from pinfold.review.review_tools import ReviewStatus, StartReview, SubmitVerdict
    from pinfold.review.start_task import ClearTask, NoteTask, StartOwnersTask, StartTask
    from pinfold.review.todos import UpdateTodos
    from pinfold.tools.apply_held import ApplyHeld
    from pinfold.tools.ask_owner import AskOwner
    from pinfold.tools.edit import AppendLine, ReplaceTextOnce, WriteFile
    from pinfold.tools.patch.tool import ApplyPatch
    from pinfold.tools.read_file import ReadFile
    from pinfold.tools.run_plan import RunPlan
    from pinfold.tools.shell.reports import Reports
    from pinfold.tools.shell.run_shell import ReadJob, RunShell, StopJob, WriteJob
    from pinfold.tools.undo import Undo
    from pinfold.tools.undo_range import UndoRange

    reports = Reports(workspace, jobs)
    files = [tool(workspace) for tool in (ReadFile, WriteFile, AppendLine, ReplaceTextOnce, ApplyPatch)]
    shell = RunShell(workspace, jobs, reports)
    tools = Registry()
    tools.add(*files, shell, ReadJob(jobs, reports), WriteJob(jobs, reports), StopJob(jobs, reports))
    tools.add(RunPlan(workspace, [*files, shell]), Undo(workspace), UndoRange(workspace))
    tools.add(StartTask(review, shell, reports), UpdateTodos(review), FinishTask(review, shell))
    tools.add(StartReview(review, reports), SubmitVerdict(review, reports), ReviewStatus(review, reports))
    tools.add(StartOwnersTask(review, shell, reports), NoteTask(review), ClearTask(review))
    tools.add(AskOwner(), ApplyHeld())
    return tools
