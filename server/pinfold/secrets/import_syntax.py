"""The files that clients load at their start, and the `@path` imports in them.

Claude Code looks for imports in the text nodes of Markdown. Gemini CLI looks between spaces, anywhere but between
backticks. A path counts if either would take it.
"""

import re
from collections.abc import Iterator
from functools import lru_cache

_NAMES = frozenset(
    {"claude.md", "claude.local.md", "gemini.md", "agents.md", "agents.override.md", "agent.md", "context.md"}
    | {"qwen.md", "copilot-instructions.md", ".cursorrules", ".windsurfrules", ".clinerules", ".rules"}
)
_RULE_DIRECTORY = re.compile(r"(?:^|/)\.(?:(?:claude|cursor|windsurf)/rules|github/instructions|clinerules)(?:/|\Z)")
_IN_TEXT = re.compile(r"(?<![^\s\ufeff])@((?:[^\s\\\ufeff]|\\ )+)")
_BETWEEN_SPACES = re.compile(r"(?<![^ \t\r\n\ufeff])@([^ \t\r\n]+)")
_ANYWHERE = re.compile(r"(?<![A-Za-z0-9])@((?:[^\s\\\ufeff*`<\[\]]|\\ )+)")
_BACKTICKS = re.compile(r"(`+).*?\1", re.DOTALL)
_FRONT_MATTER = re.compile(r"\A\ufeff?---.*?---", re.DOTALL)
_ESCAPED_SPACE = "\udc20"  # which no decoded text holds
_LONGEST_PARSED = 2**18
_LONGEST_PATH = 4096


def is_instruction_file(directory: str, name: str) -> bool:
    return name.lower() in _NAMES or ("." in directory and _holds_rules(directory))


@lru_cache(maxsize=16)  # an install asks for each file of each directory
def _holds_rules(directory: str) -> bool:
    return bool(_RULE_DIRECTORY.search(directory.lower()))


def imports_in(content: bytes) -> frozenset[str]:
    if b"@" not in content:
        return frozenset()
    text = content.decode(errors="replace")
    if len(text) > _LONGEST_PARSED or "`" * 20 in text:  # too slow to parse, so code is not told from text
        return _paths([*_ANYWHERE.findall(text), *_IN_TEXT.findall(text), *_BETWEEN_SPACES.findall(text)])
    return _parsed(text)


@lru_cache(maxsize=256)
def _parsed(text: str) -> frozenset[str]:
    if not _ANYWHERE.search(text):
        return frozenset()
    # The filler keeps the spaces on both sides of a code span as they were.
    found = _BETWEEN_SPACES.findall(_BACKTICKS.sub("`", text))
    for markdown in {text, _FRONT_MATTER.sub("", text)}:
        # The parser would end a text node at an escaped space.
        nodes = _text_nodes(markdown.replace("\\ ", _ESCAPED_SPACE))
        found += (path for node in nodes for path in _IN_TEXT.findall(node.replace(_ESCAPED_SPACE, "\\ ")))
    return _paths(found)


def _paths(words: list[str]) -> frozenset[str]:
    spellings = {each for word in words for each in (word, word.partition("#")[0].replace("\\ ", " "))}
    return frozenset(path for path in spellings if 0 < len(path) < _LONGEST_PATH and "\0" not in path)


def _text_nodes(markdown: str) -> Iterator[str]:
    from markdown_it import MarkdownIt  # slow to import, and few changes need it

    tight = False
    for block in MarkdownIt("commonmark", {"maxNesting": 100}).disable("text_join").parse(markdown):
        if block.type == "html_block":
            yield re.sub(r"<!--|-->", " ", block.content)
            yield re.sub(r"(?s)<!--.{0,4000}?-->", "", block.content)
        elif block.type == "inline":
            yield from (child.content for child in block.children or () if child.type in ("text", "html_inline"))
            if tight:  # for Claude Code, a list item is one text node, code spans and all
                yield block.content
        tight = block.type == "paragraph_open" and block.hidden
