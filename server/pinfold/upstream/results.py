"""All that a server says on its way to a model or a person: masked, bounded and labelled."""

import base64
import json
import re
import tempfile
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import mcp_types as types

from pinfold import data
from pinfold.guard.call import Call
from pinfold.guard.decision import Refusal
from pinfold.guard.policy.schema import Server
from pinfold.guard.result import Cause, Result, one_line, printable
from pinfold.secrets.masking import CONTEXT, MASK
from pinfold.tools.images import read_image
from pinfold.tools.shell.jobs import Jobs, LongText, Output
from pinfold.tools.shell.reports import Reports
from pinfold.upstream.tokens import without_tokens
from pinfold.workspace import Workspace

_MOST_IMAGES = 10
_LONGEST_LINE, _LONGEST_QUESTION = 500, 4_000
_CANT_WRITE = re.compile(
    r"Read-only file system|Permission denied|EROFS|EACCES|Operation not permitted|\.lock' could not be", re.IGNORECASE
)


class Screen:
    def __init__(self, name: str, server: Server, call: Call, workspace: Workspace, jobs: Jobs) -> None:
        self._name, self._server, self._call, self._workspace, self._jobs = name, server, call, workspace, jobs

    def result_of(self, ask: Callable[[], types.CallToolResult]) -> Result:
        try:
            answer = ask()
        except Refusal as refusal:
            return Result.of_refusal(refusal.decision())
        blocks: list[dict[str, Any]] = []
        parts = [self._part(block, blocks) for block in answer.content]
        structured = None if answer.structured_content is None else json.dumps(answer.structured_content)
        if structured and not any(isinstance(block, types.TextContent) for block in answer.content):
            parts.append(json.dumps(answer.structured_content, ensure_ascii=False))
        result = replace(self._page("\n".join(parts) or "(no content)"), blocks=tuple(blocks))
        if answer.is_error:
            cause = Cause(None, f"the server `{self._name}` reported an error", hint=self._hint(result.body))
            return replace(result, cause=cause).with_facts(outcome=cause.outcome)
        # Some clients show nothing else beside it, so it would hide an image or the way to the rest.
        fits = structured and len(structured) <= self._call.policy.limits.output_chars
        if fits and not (blocks or result.facts) and isinstance(answer.structured_content, dict):
            return replace(result, structured=self._masked(answer.structured_content))
        return result

    def line(self, text: str) -> str:
        return one_line(self._masked(text[: _LONGEST_LINE + CONTEXT])[:_LONGEST_LINE])

    def question(self, message: str, schema: dict[str, Any]) -> tuple[str, dict[str, Any]]:
        """Each line is marked as a quotation, so that none can pass for Pinfold's own."""
        said = printable(self._masked(message[: _LONGEST_QUESTION + CONTEXT])[:_LONGEST_QUESTION])
        quoted = "\n".join(f"> {line}" for line in said.split("\n"))
        return data.prompt("servers_question", server=self._name, quoted=quoted), self._masked(schema)

    def _page(self, text: str) -> Result:
        workspace, job = self._workspace, LongText(Output(lambda: self._workspace.context.runtime))
        job.output.append(without_tokens(self._server, text).encode(errors="backslashreplace"))
        self._jobs.add(job, self._call.policy)
        self._jobs.has_room_for_output(max(self._call.policy.limits.stored_output_bytes, job.output.size))
        result = Reports(workspace, self._jobs).final(self._call, job, 0)
        if "job" not in result.facts:
            self._jobs.release(job)
        return result

    def _part(self, block: types.ContentBlock, images: list[dict[str, Any]]) -> str:
        match block:
            case types.TextContent():
                return block.text
            case types.ImageContent():
                return self._image(block.data, images)
            case types.EmbeddedResource(resource=types.TextResourceContents() as resource):
                return f"[resource {resource.uri}]\n{resource.text}"
            case types.EmbeddedResource(resource=types.BlobResourceContents() as resource):
                is_image = (resource.mime_type or "").startswith("image/")
                rest = self._image(resource.blob, images) if is_image else "[left out: binary content]"
                return f"[resource {resource.uri}] {rest}"
            case types.ResourceLink():
                return f"[link to the resource {block.uri}] {block.description or block.name}"
            case _:
                return f"[left out: {block.type} content]"

    def _image(self, encoded: str, images: list[dict[str, Any]]) -> str:
        """It passes the checks of an image that `read_file` returns."""
        if len(images) >= _MOST_IMAGES:
            return f"[left out: a result may have {_MOST_IMAGES} images]"
        finder = self._workspace.credentials.finder(self._call.paths)
        try:
            with tempfile.TemporaryFile(dir=self._workspace.context.runtime) as file:
                size = file.write(base64.b64decode(encoded))
                file.flush()
                found = read_image(file.fileno(), f"image {len(images) + 1}", size, finder)
        except Refusal as refusal:
            return f"[left out: {refusal.reason}]"
        except ValueError:
            found = None
        if not found:
            return "[left out: an image that is no PNG, JPEG, GIF or WebP]"
        images += found.blocks
        return found.body

    def _hint(self, text: str) -> str:
        if self._server.url or not _CANT_WRITE.search(text):
            return ""
        table = f"servers.{self._name}"
        return (
            f"only the tools that the owner lists in `{table}.writes` can change the repo, and only in the write "
            f"scope; outside the repo, the server reads what `{table}.read` lists"
        )

    def _masked(self, value: Any) -> Any:
        if isinstance(value, str):
            return self._call.mask(without_tokens(self._server, value))
        if isinstance(value, list):
            return [self._masked(item) for item in value]
        if isinstance(value, dict):
            return {self._masked(key): self._masked(item) for key, item in value.items()}
        if isinstance(value, int) and self._masked(str(value)) != str(value):
            return MASK
        return value
