"""The manual's ``sh`` and ``python`` blocks, run in the present folder on simulated files."""

import ast
import re
import shlex
from pathlib import Path

from kinestack.files import remove
from tests.manual import inputs

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]

_TOOLS = (
    "pip ",
    "python3 -m venv",
    "pytest",
    "scripts/",
    "python -m benchmarks",
    "python -m tests.",
    "mkdocs ",
    ". .venv",
    "mkdir ",
)
"""Installing, testing and measuring, which .ci/run and the scripts do for themselves."""
_SMALL = {
    "train": "--steps 2",
    "demo": "--shape 80,32,40",
    "bench": "--shape 32,16,20 --memory 32MB --repeats 1",
}
_OUTPUTS = "-o", "--out"


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


def commands(page):
    """The words after ``kinestack`` of each command on a page."""
    for line in "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines():
        for part in map(str.strip, line.split("&&")):
            words = shlex.split(part, comments=True)
            if words[:1] == ["kinestack"]:
                yield words[1:]
            else:
                assert not words or part.startswith(_TOOLS), f"{page.name}: nothing runs {part!r}"


def prepared(words):
    """Make a command's inputs, and give its words with simulations and training cut short."""
    assert not any("://" in word for word in words), "an example would reach out to an address"
    for before, word in zip(["", *words], words, strict=False):
        if before in _OUTPUTS:
            remove(Path(word))  # The lines of a block may be alternatives.
        else:
            inputs.provide(word)
    if words[0] not in _SMALL or words[1:2] == ["compare"]:
        return [*words, "--threshold", "inf"] if words[:2] == ["bench", "compare"] else words
    return [*words, *_SMALL[words[0]].split()]


def run_code(code, address, names):
    """Run a block among `names`. `address` is that of a cluster on this machine."""
    code = re.sub(r"tcp://[\w:]+", address, code).replace("/data/", "")
    code = re.sub(r"(train_\w+\(.*)\)", r"\1, steps=2)", code).replace("(, ", "(")
    code = code.replace('device="cuda"', 'device="auto"')
    for call in (node for node in ast.walk(ast.parse(code)) if isinstance(node, ast.Call)):
        if not re.search(r"save|write|to_", ast.unparse(call.func).rpartition(".")[2]):
            given = [*call.args[:2], *(e for a in call.args for e in getattr(a, "elts", []))]
            for node in given:
                if isinstance(node, ast.Constant) and isinstance(node.value, str):
                    inputs.provide(node.value)
    exec(code, names)
