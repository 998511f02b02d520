"""The examples of a page of the manual, and what the page says that they print.

A `python` or `sh` block is run, and the `text` block after it is its output, in which `...` stands
for anything. A block with `title="NAME"` is saved under that name instead. Python blocks share one
process until a shell command comes between them. `<!-- not run: WHY -->` exempts the next block.
"""

import doctest
import re
from dataclasses import dataclass
from pathlib import Path

_BLOCK = re.compile(
    r'(?P<exempt><!-- not run: [^\n]+ -->\n)?^```(?P<kind>\w+)(?: title="(?P<name>[^"]+)")?\n'
    r"(?P<code>.*?)^```\n(?:\n```text\n(?P<output>.*?)^```\n)?",
    re.S | re.M,
)


@dataclass
class Example:
    kind: str
    name: str | None
    code: str
    output: str


def examples_of(text):
    examples = []
    for block in _BLOCK.finditer(text):
        if block["exempt"] or not (block["name"] or block["kind"] in ("python", "sh")):
            continue
        kind = "file" if block["name"] else block["kind"]
        if kind == "python" and examples and examples[-1].kind == "python":
            examples[-1].code += block["code"]
            examples[-1].output += block["output"] or ""
        else:
            examples.append(Example(kind, block["name"], block["code"], block["output"] or ""))
    return examples


def follow(text, python, sh):
    """Runs a page in the current folder. `python` and `sh` take code, and return what it prints."""
    examples = examples_of(text)
    assert any(example.output for example in examples)
    for example in examples:
        if example.kind == "file":
            Path(example.name).write_text(example.code)
            continue
        printed = {"python": python, "sh": sh}[example.kind](example.code)
        shown = re.sub(r"^\.\.\.\n", "...", example.output, flags=re.M)  # It may stand for no line.
        is_shown = doctest.OutputChecker().check_output(
            shown, printed, doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
        )
        assert is_shown, f"{example.code}\nprinted\n\n{printed}\nand not\n\n{example.output}"


def recipe(text, heading):
    """The first Python block under a heading, for a test that gives it a server to talk to."""
    return re.search(rf"^#+ {heading}\n.*?^```python\n(.*?)^```", text, re.S | re.M)[1]
