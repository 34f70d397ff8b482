"""The manual's links and paths lead somewhere, and each page has a link to it."""
# RUN: %python %s

import re

import manual
from manual import ROOT

PATH = re.compile(
    r"`((?:benchmarks|cmake|docs|examples|include|lib|python|test|tools|utils)/[\w./-]*)"
)


def anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"(?m)^#+ (.*)", manual.prose(page))
    return {re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings}


broken, reached = [], {ROOT / "README.md"}
for page in manual.pages():
    text = manual.prose(page)
    broken += [
        (page, path) for path in PATH.findall(text) if not (ROOT / path).exists()
    ]
    for link in manual.LINK.findall(re.sub(r"`[^`\n]*`", "", text)):
        if re.match(r"\w+://", link):
            continue
        target, anchor = manual.resolve(page, link), link.partition("#")[2]
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append((page, link))
        elif target != ROOT / page:
            reached |= {target, target / "README.md"}

assert not broken, "\n".join(f"{page}: {link} leads nowhere" for page, link in broken)
lost = [page for page in manual.pages() if ROOT / page not in reached]
assert not lost, f"no page links to {lost}"
