"""An exploration as entries of the HTML report: one for each finding, and sections for the test's own."""

from __future__ import annotations

from typing import NamedTuple

from .._base.diff import count
from .._base.json_values import Json, JsonObject
from .._base.names import without_file
from .._cassettes.scrub import Scrubber
from .._views.report import recordings
from .._views.report.texts import item, link, table
from .finding import Finding, describe
from .harms import HARMS
from .mishaps import MISHAPS
from .report import ExploreReport


class Drawn(NamedTuple):
    sections: list[Json]
    findings: list[JsonObject]


def drawn(report: ExploreReport, name: str, scrubber: Scrubber, of_suite: bool = False) -> Drawn:
    """`name` is the test's, scrubbed. With `of_suite`, a finding has one name in all the tests that show it."""
    found = [_of_finding(finding, name, scrubber, of_suite) for finding in report.findings]
    rows: list[list[Json]] = [
        [{"text": finding.harm, "tone": entry["outcome"]}, link(str(entry["lead"]), str(entry["name"]))]
        for finding, entry in zip(report.findings, found, strict=True)
    ]
    planted: list[list[Json]] = [[mishap, count(runs, "run")] for mishap, runs in report.covered.items()]
    unplanted = ", ".join(mishap for mishap in MISHAPS if mishap not in report.covered)
    bodies: list[list[Json]] = [[scrubber.text(tool), count(runs, "time")] for tool, runs in report.executions.items()]
    left_out = [scrubber.text(line) for line in report.left_out]
    if report.escapes:
        left_out.append(f"An exception ended {count(report.escapes, 'run')} early, and skipped any plain assert.")
    sections: list[Json] = [
        table("Findings, worst first", [], rows, "" if rows else "Nothing went wrong."),
        table(f"Covered in {count(report.runs, 'run')}", [], planted, unplanted and f"Not planted: {unplanted}.")
        | {"half": True},
        table("Tool bodies that really ran", [], bodies, "" if bodies else "None.") | {"half": True},
        *[table("Left out", [], [[line] for line in left_out])] * bool(left_out),
    ]
    return Drawn(sections, found)


def _of_finding(finding: Finding, test: str, scrubber: Scrubber, of_suite: bool) -> JsonObject:
    # The run comes first, because its scrubber learns secrets from it that the words may repeat.
    run, own = recordings.of_session(finding.session), finding.session.scrubber

    def safe(text: str) -> str:
        return scrubber.text(own.text(text))

    note = safe("\n".join(finding.notes))
    title = f"To reproduce it, put this before the agent runs in {test}" if of_suite else "To reproduce it in a test"
    lines = finding.arranging() if of_suite else finding.pasted()
    script = item("script", title=title, text=safe("\n".join(lines)), note=note)
    seen = f"seen in {count(finding.runs, 'run')}, after {', '.join(sorted(finding.mishaps)) or 'no mishap'}"
    return {
        "name": safe(finding.key) if of_suite else f"{test} ({safe(finding.id)})",
        "title": safe(finding.id),
        "group": "Findings" if of_suite else f"Found in {without_file(test)}",
        "outcome": "accepted" if finding.is_accepted else "finding",
        "rank": f"{HARMS.index(finding.harm)} {safe(finding.id)}",
        "of_suite": of_suite,
        "lead": safe(finding.summary),
        "facts": [seen],
        "failures": [{"place": "", "message": safe("\n".join(describe(finding.error, own)))}],
        "sections": [script],
        "run": run,
    }
