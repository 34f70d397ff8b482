"""Reads the repository's Markdown pages."""

import re
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
FENCED = re.compile(
    r"^(?:<!-- \$ (?P<command>[^\n]*) -->\n)?"
    r"(?P<fence> *(?:```+|~~~+))(?P<language>[^\n]*)\n(?P<text>.*?)^(?P=fence)$",
    re.DOTALL | re.MULTILINE,
)
LINK = re.compile(r"\]\(([^)\s]+)\)")


@dataclass
class Block:
    page: str
    line: int
    language: str
    text: str
    # What a comment `<!-- $ COMMAND -->` before it says that it is the output of.
    command: str | None
    # The page's text up to it.
    before: str


def pages():
    """Their paths from the root."""
    folders = ["benchmarks", "docs", "examples", "python", "test", "utils"]
    found = [page for folder in folders for page in (ROOT / folder).rglob("*.md")]
    return sorted(str(page.relative_to(ROOT)) for page in [*ROOT.glob("*.md"), *found])


def read(page):
    return (ROOT / page).read_text()


def blocks(page):
    text = read(page)
    for found in FENCED.finditer(text):
        before = text[: found.start("text")]
        parts = found.group("language", "text", "command")
        yield Block(page, before.count("\n"), *parts, before)


def prose(page):
    return FENCED.sub("", read(page))


def resolve(page, link):
    """The file that a link on `page` leads to."""
    path = link.partition("#")[0]
    return ((ROOT / page).parent / path).resolve() if path else ROOT / page
