"""read_file: one page of a file, an image, or the listing of a directory."""

import os
import stat

from pinfold.guard.call import Call, Step
from pinfold.guard.models import Field
from pinfold.guard.result import Result
from pinfold.store.blobs import digest_of
from pinfold.tools import locations
from pinfold.tools.images import read_image
from pinfold.tools.missing import not_found
from pinfold.tools.text import hidden_text, names
from pinfold.tools.text.paging import Bounds, lines_left, page_of, read_page
from pinfold.tools.tool import Arguments, BuiltinTool
from pinfold.workspace import Workspace


class ReadArguments(Arguments):
    path: str
    start_line: int = Field(default=1, ge=1, description="From 1.")
    max_lines: int | None = Field(default=None, ge=1)
    start_char: int = Field(default=0, ge=0, description="Characters to skip in that line.")


class ReadFile(BuiltinTool[ReadArguments]):
    name = "read_file"
    title = "Read a file"
    schema = ReadArguments
    read_only = idempotent = True

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace

    def prepare(self, call: Call, given: ReadArguments) -> Step:
        path = locations.resolve(self._workspace, call, given.path, writes=False)
        return Step(locations.read_action(self._workspace, given.path, path), lambda: self._read(call, given, path))

    def _read(self, call: Call, given: ReadArguments, path: str) -> Result:
        try:
            with locations.opened(self._workspace, call, path) as descriptor:
                return self._content(call, given, path, descriptor)
        except (FileNotFoundError, NotADirectoryError):
            call.principal.seen.pop(path, None)
            raise not_found(self._workspace, path) from None

    def _content(self, call: Call, given: ReadArguments, path: str, descriptor: int) -> Result:
        seen, limits, status = call.principal.seen, call.policy.limits, os.fstat(descriptor)
        max_lines = min(filter(None, (given.max_lines, lines_left(call.caller.page_lines, 2))), default=None)
        bounds = Bounds(given.start_line, given.start_char, max_lines, limits.output_chars)
        in_repo = not locations.is_outside(path)
        mask = self._workspace.credentials.finder(call.paths, path if in_repo else None)
        if stat.S_ISDIR(status.st_mode):
            page = page_of(iter([names.listing_of(descriptor)]), path or ".", bounds, mask)
        else:
            # A later page does not show what has changed in an earlier one.
            is_fresh_look = (given.start_line, given.start_char) == (1, 0) or path not in seen
            if in_repo and is_fresh_look and status.st_size <= limits.write_bytes:
                seen[path] = digest_of(os.pread(descriptor, status.st_size, 0))
            if image := read_image(descriptor, path, status.st_size, mask):
                return image
            page = read_page(descriptor, path, bounds, mask)
        result = Result(page.text).with_facts(next=page.next and {"path": given.path, **page.next})
        return result.with_lines(hidden_text.warning(page.text, given.start_line))
