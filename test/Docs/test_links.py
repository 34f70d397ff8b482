"""The manual's links and paths lead somewhere, and each page has a link to it."""
# RUN: %pytest %s

import re

import manual
import pytest
from manual import ROOT

PATH = re.compile(
    r"`((?:benchmarks|cmake|docs|examples|include|lib|python|test|tools|utils)/[\w./-]*)"
)


def anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"(?m)^#+ (.*)", manual.prose(page))
    return {re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings}


def links(page):
    """Those within the repository, each with the file that it leads to."""
    found = manual.LINK.findall(re.sub(r"`[^`\n]*`", "", manual.prose(page)))
    return [
        (link, manual.resolve(page, link))
        for link in found
        if not re.match(r"\w+://", link)
    ]


@pytest.mark.parametrize("page", manual.pages())
def test_paths_and_links_lead_somewhere(page):
    broken = [
        path for path in PATH.findall(manual.prose(page)) if not (ROOT / path).exists()
    ]
    for link, target in links(page):
        anchor = link.partition("#")[2]
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert not broken, f"{broken} lead nowhere"


def test_each_page_has_a_link_to_it():
    reached = {ROOT / "README.md"}
    for page in manual.pages():
        for _, target in links(page):
            if target != ROOT / page:
                reached |= {target, target / "README.md"}
    lost = [page for page in manual.pages() if ROOT / page not in reached]
    assert not lost, f"no page links to {lost}"
