"""The text of a command's result: its output, bounded and masked, and then what became of it."""

from dataclasses import replace

from pinfold.guard.call import Call
from pinfold.guard.result import Result, fenced, join_lines, one_line
from pinfold.tools.shell.jobs import Job, Jobs, LongText, Output, SlowCall
from pinfold.tools.text import hidden_text
from pinfold.tools.text.paging import PAGE_BYTES, has_more_lines, lines_left
from pinfold.workspace import Workspace

_ROOM_FOR_NOTES = 600
_LINES_FOR_NOTES = 6
_KEPT_WHEN_STOPPED = ("changed", "dropped", "network")


class Reports:
    def __init__(self, workspace: Workspace, jobs: Jobs) -> None:
        self._workspace, self._jobs = workspace, jobs

    def final(self, call: Call, job: Job, start: int) -> Result:
        ending = job.ending
        if isinstance(job, SlowCall):
            return ending.with_facts(job=ending.facts.get("job", job.id))
        status = f"exit status {ending.facts['exit_code']}" if "exit_code" in ending.facts else None
        self._jobs.note_reported(job)
        news = self._news(call)
        output = self._excerpt(call, job, start, join_lines(ending.text, news))
        if ending.is_error:
            text = join_lines(
                ending.body,
                output.text and f"output:\n{output.text}",
                news,
                status if ending.facts.get("exit_code") else None,
            )
        else:
            text = join_lines(output.text, ending.body, news, status)
        return replace(ending, body=text).with_facts(**output.facts, job=job.id if start or output.facts else None)

    def so_far(self, call: Call, job: Job, start: int) -> Result:
        typing = "write_job types into it, " if job.terminal else ""
        note = f"still running as job {job.id}: {typing}read_job waits for more, and stop_job ends it"
        news = self._news(call)
        return (
            job.with_traffic(self._excerpt(call, job, start, news))
            .with_lines(news, note)
            .with_facts(outcome="running", job=job.id)
        )

    def stopped(self, call: Call, job: Job) -> Result:
        """Stopping is what was asked for, so it is no failure."""
        aftermath = job.ending.body
        output = self._excerpt(call, job, job.read_up_to, aftermath)
        output = output.with_facts(**{key: job.ending.facts.get(key) or None for key in _KEPT_WHEN_STOPPED})
        notes = (f"stopped job {job.id}", self._news(call), aftermath)
        return output.with_lines(*notes).with_facts(job=job.id, sandbox=job.ending.facts.get("sandbox"))

    def page(self, call: Call, job: Job, offset: int) -> Result:
        finished, size = job.done.is_set(), job.output.size
        start = job.output.boundary(min(offset, size))
        end = job.output.boundary(min(start + _budget(call, 0), size))
        end = job.output.end_of_lines(start, end, _lines(call, job.ending.text if finished else ""))
        text = self._text(call, job, start, end)
        if isinstance(job, LongText):
            job.read_up_to, text = end, fenced(text)
            if end == size:
                return Result(text).with_lines(hidden_text.warning(text)).with_facts(job=job.id)
        elif finished and end == size:
            return self.final(call, job, start).with_facts(job=job.id)
        note = f"[bytes {start:,} to {end:,} of {size:,}; go on with read_job(job={job.id}, offset={end})]"
        result = Result(join_lines(text, hidden_text.warning(text), note))
        return result.with_facts(
            job=job.id, next={"job": job.id, "offset": end}, outcome=None if finished else "running"
        )

    def paged(self, call: Call, text: str, quoted: str | None = None) -> Result:
        """`text` and then `quoted` in a fence, if they fit in a page; else how to read the rest with read_job."""
        room, lines = _budget(call, 0), _lines(call, "")
        whole = join_lines(text, None if quoted is None else fenced(quoted or "none", "diff"))
        if len(whole.encode(errors="replace")) <= room and not has_more_lines(whole, lines):
            return Result(whole).with_lines(hidden_text.warning(whole))
        if len(text.encode(errors="replace")) > room or has_more_lines(text, lines):
            # Cut between lines, and before any fence, so that none is left open.
            head = text.encode(errors="replace")[:room].decode(errors="ignore").partition("\n````")[0]
            head = "\n".join(head.split("\n")[:-1][:lines])
            text, quoted = head, join_lines(text[len(head) :].lstrip("\n"), quoted)
        job = LongText(Output(lambda: self._workspace.context.runtime))
        job.output.append((quoted or "").encode(errors="backslashreplace"))
        self._jobs.add(job, call.policy)
        note = f"[{job.output.size:,} more bytes belong to this; read them all with read_job(job={job.id}, offset=0)]"
        return Result(join_lines(text, note)).with_facts(job=job.id, next={"job": job.id, "offset": 0})

    def _news(self, call: Call) -> str:
        """In any command's result, since it is the `curl` that fails when a server can't write."""
        notes = [note for news in list(self._jobs.news) for note in news()]
        notes += [
            f"job {job.id} was stopped: {one_line(job.ending.cause.reason)}. read_job has the rest"
            for job in self._jobs.newly_cut_short()
            if job.ending.cause
        ]
        return call.mask(join_lines(*notes)) if notes else ""

    def _excerpt(self, call: Call, job: Job, start: int, notes: str) -> Result:
        """The output from `start` on, or its head and tail with the size of the cut. `notes` need room too."""
        output, lines = job.output, _lines(call, notes)
        size, budget = output.size, _budget(call, len(notes.encode(errors="replace")))
        job.read_up_to = size
        if size - start <= budget and output.end_of_lines(start, size, lines) == size:
            result = Result(self._text(call, job, start, size))
        else:
            head, tail = (None, None) if lines is None else (max(lines // 3, 1), max(lines * 2 // 3, 1))
            cut = output.end_of_lines(start, output.boundary(min(start + budget // 3, size)), head)
            resume = output.start_of_lines(output.boundary(max(size - budget * 2 // 3, cut)), size, tail)
            note = f"[{resume - cut:,} bytes cut; read_job(job={job.id}, offset={cut}) pages through them]"
            text = join_lines(self._text(call, job, start, cut), note, self._text(call, job, resume, size))
            result = Result(text, {"next": {"job": job.id, "offset": cut}})
        return result.with_lines(hidden_text.warning(result.text))

    def _text(self, call: Call, job: Job, start: int, end: int) -> str:
        return self._workspace.credentials.mask_window(job.output.read, start, end, call.paths)


def _lines(call: Call, notes: str) -> int | None:
    most = call.caller.page_lines
    return most and lines_left(most, _LINES_FOR_NOTES + min(notes.count("\n"), most // 2))


def _budget(call: Call, reserved: int) -> int:
    most = min(call.policy.limits.output_chars, PAGE_BYTES)
    return max(most - reserved - _ROOM_FOR_NOTES, most // 2)
