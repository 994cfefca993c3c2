"""Histories as one self-contained HTML page, and as JUnit XML."""

import re
from collections.abc import Iterator, Sequence
from html import escape
from itertools import groupby
from xml.etree import ElementTree

from chaos.history import History
from chaos.provider import Entry

_LEFT, _WIDTH, _ROW = 90, 900, 20
_SHOWN = 20
_MARKS = {"call": "call", "repeat": "stopped", "fenced": "stopped", "resolved": "stopped"}
_STYLE = """
:root { color-scheme: light dark; font: 15px/1.45 system-ui, sans-serif }
body { max-width: 1000px; margin: 2rem auto; padding: 0 1rem }
h2 { margin: 2rem 0 0; font-size: 1.1rem } p { margin: .2rem 0 } small, text { opacity: .8 }
.pass { color: #188038 } .fail { color: #d93025 } pre, .scroll { overflow-x: auto }
svg { min-width: 700px } text { font-size: 11px; fill: currentColor } line { stroke: #8884 }
.fault { --c: #f9ab0066 } .leading { --c: #34a853 } .standby { --c: #34a85355 } .uncertain { --c: #ea4335 }
.silent { --c: #8886 } .lease { --c: #4285f477 } .call { --c: #174ea6 } .stopped { --c: #a142f4 }
.wrong { --c: #d93025 }
rect, circle { fill: var(--c) } i { display: inline-block; width: .8em; height: .8em; background: var(--c) }
.legend span { margin-right: 1em; white-space: nowrap }
"""
_LEGEND = {
    "fault": "fault",
    "leading": "trusted, leading",
    "standby": "trusted, standing by",
    "uncertain": "clock uncertain",
    "silent": "no answer",
    "lease": "lease in use",
    "call": "effect",
    "stopped": "fenced, deduplicated or resolved",
    "wrong": "violation",
}


def findings(history: History) -> str:
    lines = []
    for violation in history.violations[:_SHOWN]:
        lines += [f"{violation.promise}: {violation.what}", *(f"  {history.describe(e)}" for e in violation.events)]
    if len(history.violations) > _SHOWN:
        lines.append(f"and {len(history.violations) - _SHOWN:,} more")
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", "?", "\n".join(lines))


def figures(history: History) -> str:
    calls = sum(entry.kind == "call" for entry in history.ledger)
    return f"seed {history.seed}, {history.store}, {len(history.jobs)} jobs, {calls} effects, {history.took_s:.1f} s"


def junit(histories: Sequence[History]) -> bytes:
    failures = sum(bool(history.violations) for history in histories)
    suite = ElementTree.Element("testsuite", name="clockfence chaos", tests=str(len(histories)), failures=str(failures))
    for history in histories:
        name = f"{history.scenario}[{history.seed}]"
        case = ElementTree.SubElement(suite, "testcase", classname="chaos", name=name, time=f"{history.took_s:.2f}")
        if text := findings(history):
            ElementTree.SubElement(case, "failure", message=text.partition("\n")[0]).text = text
    encoded: bytes = ElementTree.tostring(suite, "utf-8", xml_declaration=True)
    return encoded


def page(histories: Sequence[History]) -> str:
    failed = sum(bool(history.violations) for history in histories)
    legend = "".join(f'<span><i class="{name}"></i> {words}</span> ' for name, words in _LEGEND.items())
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">'
        f"<title>Clockfence chaos</title><style>{_STYLE}</style>"
        f'<h1 class="{"fail" if failed else "pass"}">'
        f"{len(histories) - failed} of {len(histories)} scenarios passed</h1>"
        f'<p class="legend">{legend}</p><p><small>Point at anything for its details.</small></p>'
        + "".join(map(_section, sorted(histories, key=lambda history: not history.violations)))
    )


def _section(history: History) -> str:
    verdict, text = "fail" if history.violations else "pass", escape(findings(history))
    return (
        f'<h2><span class="{verdict}">{verdict.upper()}</span> {escape(history.scenario)}</h2>'
        f'<p><small>{figures(history)}</small></p><div class="scroll">{_Timeline(history).svg()}</div>'
        + (f'<pre class="fail">{text}</pre>' if text else "")
    )


class _Timeline:
    def __init__(self, history: History) -> None:
        self._history = history
        self._span_s = max(history.end_s - history.start_s, 1)
        self._y = 0

    def svg(self) -> str:
        rows = "".join([*self._faults(), *self._authorities(), *self._workers()])
        axis = "".join(
            f'<line x1="{(x := self._x(self._history.start_s + second))}" x2="{x}" y2="{self._y}"/>'
            f'<text x="{x}" y="{self._y + 12}" text-anchor="middle">{second} s</text>'
            for second in range(0, int(self._span_s) + 1, int(self._span_s // 15) + 1)
        )
        return f'<svg viewBox="0 0 {_LEFT + _WIDTH + 15} {self._y + 16}" role="img">{axis}{rows}</svg>'

    def _faults(self) -> Iterator[str]:
        lanes: list[float] = []  # When each is free again, its label included.
        for fault in self._history.faults:
            x = self._x(fault.start_s)
            lane = next((number for number, free_x in enumerate(lanes) if free_x <= x), len(lanes))
            lanes[lane : lane + 1] = [max(self._x(fault.end_s), x + 5.6 * len(fault.what) + 8)]
            yield self._bar("fault", fault.start_s, fault.end_s, fault.what, lane * _ROW, _ROW - 3)
            yield f'<text x="{x + 3}" y="{lane * _ROW + 13}">{escape(fault.what)}</text>'
        yield self._label("faults", max(len(lanes), 1) * _ROW)

    def _authorities(self) -> Iterator[str]:
        for name in sorted({name for _, name, _ in self._history.clocks}):
            since_s = self._history.start_s
            for said, samples in groupby((s for s in self._history.clocks if s[1] == name), key=lambda s: s[2]):
                until_s = list(samples)[-1][0]
                look = {"TRUSTED leading": "leading", "TRUSTED": "standby", "silent": "silent"}.get(said, "uncertain")
                yield self._bar(look, since_s, until_s, said, self._y + 3, _ROW - 8)
                since_s = until_s
            yield self._label(name, _ROW)

    def _workers(self) -> Iterator[str]:
        history = self._history
        wrong = {event for violation in history.violations for event in violation.events}
        ends = {(e.run_id, e.token): e.at_s for e in history.ledger if e.kind == "ended"}
        for worker in sorted({entry.worker for entry in history.ledger}):
            own = [entry for entry in history.ledger if entry.worker == worker]
            for number, start in enumerate(entry for entry in own if entry.kind == "started"):
                end_s = ends.get((start.run_id, start.token), start.at_s)
                yield self._bar("lease", start.at_s, end_s, history.describe(start), self._y + 2 + number % 3 * 5, 4)
            yield from (self._mark(entry, entry in wrong) for entry in own if entry in wrong or entry.kind in _MARKS)
            yield self._label(worker, _ROW + 10)

    def _mark(self, entry: Entry, wrong: bool) -> str:
        look = "wrong" if wrong else _MARKS[entry.kind]
        return (
            f'<circle class="{look}" cx="{self._x(entry.at_s)}" cy="{self._y + 22}" r="{2 if look == "call" else 4.5}">'
            f"<title>{escape(self._history.describe(entry))}</title></circle>"
        )

    def _bar(self, look: str, start_s: float, end_s: float, title: str, y: int, height: int) -> str:
        x, width = self._x(start_s), max(self._x(end_s) - self._x(start_s), 2)
        return (
            f'<rect class="{look}" x="{x}" y="{y}" width="{width:.1f}" height="{height}">'
            f"<title>{escape(title)}</title></rect>"
        )

    def _label(self, name: str, height: int) -> str:
        self._y += height
        return f'<text y="{self._y - height + 13}">{escape(name)}</text>'

    def _x(self, at_s: float) -> float:
        return round(_LEFT + _WIDTH * min(max((at_s - self._history.start_s) / self._span_s, 0), 1), 1)
