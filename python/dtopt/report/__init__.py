# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Shows a plan, or the result of a check, in the terminal and as one HTML page."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

from dtopt.inputs import InputError
from dtopt.report import schema, summary
from dtopt.report.devices import Device, Fit
from dtopt.report.findings import Findings
from dtopt.report.findings_page import findings_page
from dtopt.report.plan import Plan
from dtopt.report.plan_page import plan_page

__all__ = ["Report", "report"]

_VERSION = 1


@dataclass(frozen=True)
class Report:
    name: str
    subject: Plan | Findings
    fit: Fit | None = None

    @property
    def verdict(self) -> str:
        """A plan that does not fit its device is a "fault"."""
        if isinstance(self.subject, Findings):
            return self.subject.verdict
        return "fault" if self.fit and not self.fit.fits else "fine"

    def text(self) -> str:
        if isinstance(self.subject, Findings):
            return summary.findings_text(self.subject, self.name)
        return summary.plan_text(self.subject, self.name, self.fit)

    def html(self) -> str:
        if isinstance(self.subject, Findings):
            return findings_page(self.subject, self.name)
        return plan_page(self.subject, self.name, self.fit)

    def to_json(self) -> dict[str, Any]:
        head = {"version": _VERSION, "verdict": self.verdict, "input": self.name}
        if isinstance(self.subject, Findings):
            return head | {"diagnostics": list(map(asdict, self.subject.diagnostics))}
        return head | summary.plan_figures(self.subject, self.fit)


def report(
    document: Mapping[str, Any], name: str = "plan", *, device: str | None = None
) -> Report:
    """Takes a plan report, or the JSON form of a check's result.

    `device` is a name such as "H100" or a size such as "80GiB". Raises
    `dtopt.inputs.InputError` for a document or a device that it cannot use.
    """
    chosen = None if device is None else Device.parse(device)
    is_plan = "verdict" not in document
    if is_plan and not document.keys() & {"buckets", "memory", "matrices"}:
        hint = "; dtopt import takes a model" if "model_type" in document else ""
        raise InputError(f"this is neither a plan nor a check's result{hint}", name)
    if (version := document.get("version")) != _VERSION:
        problem = f"its version is {version!r}, and this release reads {_VERSION}"
        raise InputError(problem, name)
    try:
        if not is_plan:
            return Report(name, schema.load(Findings, dict(document)))
        plan = schema.load(Plan, dict(document))
    except schema.SchemaError as problem:
        what = "plan" if is_plan else "result of a check"
        raise InputError(f"this is not a valid {what}: {problem}", name) from None
    return Report(name, plan, Fit.of(plan, chosen) if chosen else None)
