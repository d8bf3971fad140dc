"""How much one command may ask of the server. docs/shell.md lists each of these."""

from typing import NamedTuple

from pinfold.guard.decision import Code, Refusal


class Limit(NamedTuple):
    most: int
    what: str
    hint: str = "split the work into several commands, or put it in a script and run that"

    def check(self, amount: int) -> None:
        if amount > self.most:
            raise self.refusal()

    def refusal(self) -> Refusal:
        return Refusal(Code.TOO_LARGE, f"the command passes the limit of {self.most:,} {self.what}", hint=self.hint)


_USE_A_PIPE = "pass long lists through a pipe or a file, as in `find … | xargs …`"

LENGTH = Limit(1_000_000, "characters", "write long text with write_file, then name the file")
NESTING = Limit(40, "levels of nesting")
WORDS = Limit(100_000, "words", _USE_A_PIPE)
STAGES = Limit(64, "stages in one pipeline")
EXPANSION = Limit(8_000_000, "characters in one expansion", _USE_A_PIPE)
VARIABLES = Limit(32_000_000, "characters in its variables", _USE_A_PIPE)
NAMES_SEARCHED = Limit(500_000, "names to search for one wildcard", _USE_A_PIPE)
PATTERN = Limit(4_096, "characters in one pattern", "match long patterns with `grep`")
MATCHING = Limit(200_000_000, "steps for one match (text length times pattern length)", "use `grep` or `sed`")
REPEATS = Limit(10_000, "counted repeats in one regular expression", "use `grep -E`")
REGEX_SECONDS = Limit(1, "second for one regular expression", "use `grep -E`")
RATING_SECONDS = Limit(10, "seconds to rate its programs and paths", _USE_A_PIPE)
ANALYSIS_TEXT = Limit(64_000_000, "characters to check")
ANALYSIS_STEPS = Limit(50_000, "steps to check")
LOOP_ROUNDS = Limit(
    100_000, "rounds of loops and calls of functions", "check that the loop ends; use `awk` or a script for long ones"
)
CALLS = Limit(200, "function calls within one another", "check that the recursion ends, or use a loop")
EXTENDED_MATCHING = Limit(1_000_000, "steps to match one extended glob", "use `grep -E` or `find`")
THREADS = Limit(128, "parts running at once")
DESCRIPTORS = Limit(256, "files and pipes open at once")
