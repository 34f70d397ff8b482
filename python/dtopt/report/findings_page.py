# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""The page of a checked program, schedule or set of dumps."""

from dataclasses import replace
from pathlib import PurePath
from xml.etree.ElementTree import Element

from dtopt.report import markup, timeline
from dtopt.report.findings import Finding, Findings, Note
from dtopt.report.markup import section, tag
from dtopt.support.text import counted

_OPEN_STEPS = 16
_VERDICTS = {
    "fine": ("good", "No fault found."),
    "fault": ("bad", "Refused."),
    "incomplete": ("unsure", "Not fully checked."),
    "unusable": ("unsure", "The input could not be used."),
}


def _placed(note: Note) -> list[markup.Node]:
    if not (place := note.location):
        return [note.message]
    short = replace(place, file=PurePath(place.file).name)
    return [note.message, " ", tag("code.place", str(short), title=str(place))]


def _finding(finding: Finding) -> Element:
    tone = "bad" if finding.severity == "error" else "unsure"
    label = tag(f"b.rule.{tone}", finding.rule or finding.severity)
    notes = tag("ul", *(tag("li", *_placed(note)) for note in finding.notes))
    return tag(
        "article", tag("p", label, *_placed(finding)), notes if len(notes) else None
    )


def _timeline(findings: Findings) -> Element:
    states = {op.state for row in findings.timeline for op in row.ops}
    keys = [(state, text) for state, text in timeline.STATES.items() if state in states]
    kinds = {edge.kind for edge in findings.cycle}
    if kinds - {"behind", "mismatch"}:
        keys.append(("needs", "Waits for its partner"))
    if "behind" in kinds:
        keys.append(("behind", "Is queued behind"))
    steps = tag("ol.steps", *(tag("li", findings.explain(e)) for e in findings.cycle))
    if len(findings.cycle) > _OPEN_STEPS:
        steps = tag("details", tag("summary", "The arrows in words"), steps)
    note = "Each rank's ops in order, lined up where it stops. Widths are not times."
    if findings.is_cut_short:
        note += " The chain of waits goes on through ranks that are not shown."
    return section(
        "The wait cycle" if findings.is_cycle else "Where the ranks stop",
        note,
        markup.legend(keys),
        timeline.draw(findings),
        steps if findings.cycle else None,
    )


def findings_page(findings: Findings, name: str) -> str:
    tone, headline = _VERDICTS[findings.verdict]
    errors = [f.message for f in findings.diagnostics if f.severity == "error"]
    detail = errors[0] if errors else findings.summary
    body: list[markup.Node] = [markup.banner(tone, headline, detail)]
    facts = [findings.kind, findings.summary]
    if findings.timeline:
        body.append(_timeline(findings))
        facts.append(f"{counted(len(findings.timeline), 'rank')} shown")
    if findings.diagnostics:
        body.append(section("Findings", None, *map(_finding, findings.diagnostics)))
    if findings.remarks:
        remarks = tag("ul", *(tag("li", remark) for remark in findings.remarks))
        body.append(section("What was assumed or left unchecked", None, remarks))
    title = findings.input or name
    return markup.page("check", title, list(filter(None, facts)), body, None)
