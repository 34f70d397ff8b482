# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Builds the page as a tree, so that text can never become markup."""

import base64
import hashlib
import json
from collections.abc import Iterable, Sequence
from importlib import resources
from xml.etree.ElementTree import Element, tostring

from dtopt.report.summary import Table
from dtopt.support.text import counted, printable

Node = Element | str | None

_PAGE_ROWS = 8
_MAX_ROWS = 500


def tag(name: str, /, *children: Node, **attributes: str | float | None) -> Element:
    """`name` may have classes, as in `p.note`. `aria_label` is `aria-label`."""
    name, *classes = name.split(".")
    element = Element(name, {"class": " ".join(classes)} if classes else {})
    for key, value in attributes.items():
        if value is not None:
            text = f"{value:.6g}" if isinstance(value, float) else str(value)
            element.set(key.rstrip("_").replace("_", "-"), printable(text))
    for child in children:
        if isinstance(child, Element):
            element.append(child)
        elif child and len(element):
            element[-1].tail = (element[-1].tail or "") + printable(child)
        elif child:
            element.text = (element.text or "") + printable(child)
    return element


def scrolling(label: str, *children: Node) -> Element:
    """It takes the focus, so that the arrow keys scroll it."""
    return tag("div.scroll", *children, tabindex=0, role="group", aria_label=label)


def cells(name: str, row: Sequence[str], first_figure: int) -> Element:
    kinds = [name if i < first_figure else f"{name}.figure" for i in range(len(row))]
    return tag("tr", *(tag(kind, text) for kind, text in zip(kinds, row, strict=True)))


def table(label: str, content: Table) -> Element:
    """A long one shows its first rows, and a button for the others."""
    rows = [cells("td", row, content.first_figure) for row in content.rows[:_MAX_ROWS]]
    head = tag("thead", cells("th", content.heads, content.first_figure))
    if len(rows) <= _PAGE_ROWS + 2:
        return scrolling(label, tag("table", head, tag("tbody", *rows)))
    first, rest = (
        tag("tbody", *rows[:_PAGE_ROWS]),
        tag("tbody.rest", *rows[_PAGE_ROWS:]),
    )
    shown = counted(len(rows), "row")
    if len(rows) < len(content.rows):
        shown = f"the first {len(rows):,} of {len(content.rows):,} rows"
    return tag(
        "div.folded",
        scrolling(label, tag("table", head, first, rest)),
        tag("label.more", tag("input", type="checkbox"), f"Show {shown}"),
    )


def section(title: str, note: str | None, *children: Node) -> Element:
    lead = tag("p.note", note) if note else None
    return tag("section", tag("h2", title), lead, *children)


def legend(entries: Iterable[tuple[str, str]]) -> Element:
    """Each entry has the class of its swatch, and its meaning."""
    items = (tag("li", tag(f"i.{kind}"), text) for kind, text in entries)
    return tag("ul.legend", *items)


def banner(tone: str, headline: str, detail: str) -> Element:
    mark = {"good": "\N{CHECK MARK}", "bad": "\N{MULTIPLICATION X}"}.get(tone, "!")
    text = tag("p", tag("strong", headline), " ", detail)
    return tag(f"div.banner.{tone}", tag("span", mark, aria_hidden="true"), text)


def _verbatim(name: str, text: str, **attributes: str) -> Element:
    element = tag(name, **attributes)
    element.text = text
    return element


def page(
    kind: str, title: str, facts: Sequence[str], body: Sequence[Node], data: object
) -> str:
    """Its policy lets it load nothing, and run only its own script."""
    package = resources.files(__package__)
    style, script = (
        package.joinpath(n).read_text("utf-8") for n in ("page.css", "page.js")
    )
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    policy = (
        "default-src 'none'; style-src 'unsafe-inline'; img-src data:; "
        f"script-src 'sha256-{digest}'"
    )
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=policy),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", f"{title} - dtopt {kind}"),
        tag("link", rel="icon", href="data:,"),
        _verbatim("style", style),
    )
    folder, _, file = title.rstrip("/").rpartition("/")
    header = tag(
        "header",
        tag("p.brand", tag("b", "dtopt"), f" {kind}"),
        tag("button", "Light / dark", id="theme", type="button", hidden=""),
        tag("h1", tag("span", folder and folder + "/"), file),
        tag("ul.facts", *(tag("li", fact) for fact in facts)),
    )
    encoded = json.dumps(data, separators=(",", ":")).replace("<", "\\u003c")
    content = tag(
        "body",
        header,
        tag("main", *body),
        _verbatim("script", encoded, type="application/json", id="data"),
        _verbatim("script", script),
    )
    root = tag("html", head, content, lang="en")
    return f"<!doctype html>\n{tostring(root, 'unicode', method='html')}\n"
