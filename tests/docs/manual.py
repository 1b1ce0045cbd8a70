"""Reads the manual: its pages, their links, and the commands that they show."""

import itertools
import re
import shlex
from typing import NamedTuple

from support import ROOT

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.M | re.S)
_ENDS_A_COMMAND = {">", "2>", "|", "&&"}


class Example(NamedTuple):
    launcher: tuple[str, ...]  # the words before rooftop, such as srun and its flags
    arguments: tuple[str, ...]
    output: str = ""  # what the page shows under it; a line with only "…" stands for any text

    def __str__(self):
        return " ".join([*self.launcher[:1], "rooftop", *self.arguments])


def prose(page):
    return _BLOCK.sub("", page.read_text())


def blocks(page, language):
    return [body for found, body in _BLOCK.findall(page.read_text()) if found == language]


def code_spans(text):
    return [" ".join(span.split()) for span in re.findall(r"`([^`]+)`", text)]


def links(page):
    return re.findall(r"\]\(([^)\s]+)\)", prose(page))


def anchors(page):
    """Returns the anchors that GitHub makes of the page's headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def _command_lines(page):
    """Yields each line of shell, with the output that is shown for it."""
    for language, body in _BLOCK.findall(page.read_text()):
        body = body.replace("\\\n", " ")
        if body.startswith("$ "):
            for part in re.split(r"^\$ ", body, flags=re.M)[1:]:
                line, _, output = part.partition("\n")
                yield line, output
        elif language in ("sh", "bash"):
            yield from ((line, "") for line in body.splitlines())
    yield from ((span, "") for span in code_spans(prose(page)) if re.match(r"(rooftop|\./run)( |$)", span))


def examples():
    found = []
    for line, output in itertools.chain.from_iterable(map(_command_lines, PAGES)):
        words = shlex.split(line, comments=True)
        at = next((at for at, word in enumerate(words) if word in ("rooftop", "./run")), None)
        if at is not None:
            arguments = itertools.takewhile(lambda word: word not in _ENDS_A_COMMAND, words[at + 1 :])
            found.append(Example(tuple(words[:at]), tuple(arguments), output))
    return list(dict.fromkeys(found))
