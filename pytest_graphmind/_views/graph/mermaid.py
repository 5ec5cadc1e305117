"""Draws a graph as a Mermaid flowchart."""

from __future__ import annotations

import itertools
import re

from ..._base.diff import clip
from .outline import GraphEntry, label, worded

_SHAPES = {"step": '(["{}"])', "server tool": '[["{}"]]'}
_STYLES = {"failed": "stroke:#d1242f,stroke-width:2px", "decided": "stroke:#bf8700,stroke-width:2px"}
_STYLES["unseen"] = "stroke-dasharray:4 3"
# Mermaid reads Markdown, HTML, maths and icons in a label, and finds `direction TB` even inside quotes.
_MARKUP = re.compile(r"[^\w ,=()?.:-]|(?<![^\W_])[_-]|[_-](?![^\W_])|\.(?=[^\W\d])|:(?! )|(?<=direction) ")
# It finds `$$`, `\n` and `fa:fa-icon` even when they are escaped, so a zero-width space has to part them.
_PAIRS = re.compile(r"(?<=\$)(?=\$)|(?<=\\)(?=n)|(?<=:)(?=fa-)")
_WIDTH = 60


def draw(entries: list[GraphEntry]) -> str:
    chart = _Chart()
    chart.sequence(entries, [], "  ")
    styles = [f"  classDef {name} {style}" for name, style in _STYLES.items() if name in chart.styles]
    return "\n".join(["flowchart TD", *chart.nodes, *chart.edges, *styles]) + "\n"


class _Chart:
    def __init__(self) -> None:
        self.nodes: list[str] = []
        self.edges: list[str] = []
        self.styles: set[str] = set()
        self._numbers = itertools.count(1)

    def sequence(self, entries: list[GraphEntry], tails: list[str], indent: str) -> list[str]:
        """Draws the entries after `tails`, and returns their own ends."""
        for _, stage in itertools.groupby(entries, lambda entry: entry.stage):
            ends: dict[int, list[str]] = {}
            for entry in stage:
                ends[entry.chain] = self._draw(entry, ends.get(entry.chain, tails), indent)
            tails = [name for names in ends.values() for name in names]
        return tails

    def _draw(self, entry: GraphEntry, tails: list[str], indent: str) -> list[str]:
        name = f"n{next(self._numbers)}"
        title = f"{entry.kind} {label(entry.name)}" if entry.kind in ("run", "step") else entry.call
        lines = [title, *(f"{fact}: {worded(fact, value)}" for fact, value in entry.facts)]
        texts = [_escaped(clip(line, _WIDTH)) for line in lines]
        self.edges += [f"  {tail} --> {name}" for tail in tails]
        if entry.kind == "run":
            self.nodes.append(f'{indent}subgraph {name} ["{", ".join(texts)}"]')
            self.nodes.append(f"{indent}  direction TB")
            self.sequence(entry.children, [], indent + "  ")
            self.nodes.append(f"{indent}end")
            return [name]
        style = _style(entry)
        self.styles.add(style)
        shape = _SHAPES.get(entry.kind, '["{}"]').format("<br>".join(texts))
        self.nodes.append(f"{indent}{name}{shape}{f':::{style}' if style else ''}")
        return self.sequence(entry.children, [name], indent)


def _escaped(text: str) -> str:
    return _MARKUP.sub(lambda found: f"#{ord(found[0])};", _PAIRS.sub("\u200b", text))


def _style(entry: GraphEntry) -> str:
    facts = {name.partition(" ")[0] for name, _ in entry.facts}
    if "decision" in facts:
        return "decided"
    return "failed" if facts & {"raises", "fault"} else "unseen" if entry.kind == "asks for" else ""
