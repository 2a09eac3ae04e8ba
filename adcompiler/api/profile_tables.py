"""Takes the lines of a profile, and returns them beside their source, as text or as HTML."""

from __future__ import annotations

import html
import itertools
import linecache
import os
import textwrap
from collections.abc import Iterator, Sequence

from adcompiler.driver.line_costs import ProfiledLine
from adcompiler.locations import BELIEVED

Row = tuple[int, str, ProfiledLine | None]
_LONGEST_GAP = 3  # lines that cost nothing, and are shown between two that do
_HEADINGS = "line", "forward", "pullback", "share", "saved", "runs on"
# Text takes the colour of the page, and the bars show on a light one and on a dark one.
_FORWARD, _PULLBACK = "#3b8fd9", "#e8833a"
_CELL = "padding:1px 8px;border:0;background:none;white-space:pre;font-family:monospace;text-align:"


def _time(seconds: float) -> str:
    scale, unit = next(
        ((s, u) for s, u in ((1, "s"), (1e3, "ms")) if seconds * s >= 1), (1e6, "us")
    )
    return f"{seconds * scale:.{1 if seconds * scale < 100 else 0}f} {unit}"


def _size(count: int) -> str:
    units = ((1e9, "GB"), (1e6, "MB"), (1e3, "kB"))
    return next((f"{count / s:.1f} {unit}" for s, unit in units if count >= s), f"{count} B")


def _title(name: str, lines: Sequence[ProfiledLine]) -> str:
    forward, pullback, saved = (
        sum(getattr(line, field) for line in lines)
        for field in ("forward_seconds", "pullback_seconds", "saved_bytes")
    )
    return (
        f"One gradient of {name} takes {_time(forward + pullback)}: {_time(forward)} forward and"
        f" {_time(pullback)} in the pullback. It saves {_size(saved)}."
    )


def _files(lines: Sequence[ProfiledLine]) -> Iterator[tuple[str, list[Row | None]]]:
    """Each file's rows, with None where some are left out."""
    for filename, own in itertools.groupby(lines, lambda line: line.filename):
        costs = {line.lineno: line for line in own}
        source = BELIEVED.get(filename) or linecache.getlines(filename)
        numbers: list[int] = []
        for before, lineno in itertools.pairwise([min(costs) - 1, *costs]):
            is_near = lineno - before <= _LONGEST_GAP + 1
            numbers += range(before + 1, lineno + 1) if is_near else (0, lineno)
        texts = ("".join(source[n - 1 : n]).expandtabs() if n else "" for n in numbers)
        plain = ("".join(c if c.isprintable() else " " for c in x.rstrip()) for x in texts)
        rows = zip(numbers, textwrap.dedent("\n".join(plain)).split("\n"), strict=True)
        yield os.path.basename(filename), [(n, x, costs.get(n)) if n else None for n, x in rows]


def _cells(lineno: int, line: ProfiledLine | None, seconds: float, notes: list[str]) -> list[str]:
    if line is None:
        return [str(lineno), *[""] * (len(_HEADINGS) - 1)]
    notes += [line.reason] * (line.reason not in notes)
    return [
        str(lineno),
        _time(line.forward_seconds),
        _time(line.pullback_seconds),
        f"{line.seconds / seconds:.0%}",
        _size(line.saved_bytes) if line.saved_bytes else "",
        f"{line.runs_on} [{notes.index(line.reason) + 1}]",
    ]


def as_text(name: str, lines: Sequence[ProfiledLine]) -> str:
    form, notes = "{:>5} {:>9} {:>9} {:>5} {:>9}  {:<11} {}", list[str]()
    out, seconds = [_title(name, lines)], sum(line.seconds for line in lines)
    for filename, rows in _files(lines):
        out += ["", form.format(*_HEADINGS, filename)]
        for row in rows:
            cells = row and form.format(*_cells(row[0], row[2], seconds, notes), row[1])
            out.append(cells.rstrip() if cells else "  ...")
    return "\n".join([*out, "", *(f"[{n}] {note}" for n, note in enumerate(notes, 1))])


def _bar(colour: str, width: str) -> str:
    return (
        f'<span style="display:inline-block;height:0.8em;background:{colour};width:{width}"></span>'
    )


def _row(tag: str, cells: Sequence[str], bars: str, source: str, hint: str = "") -> str:
    sides = ["right"] * (len(cells) - 1) + ["left"] * 3
    contents = [*map(html.escape, cells), bars, html.escape(source)]
    made = (f'<{tag} style="{_CELL}{a}">{x}</{tag}>' for a, x in zip(sides, contents, strict=True))
    return f'<tr style="background:none" title="{html.escape(hint)}">{"".join(made)}</tr>'


def as_page(name: str, lines: Sequence[ProfiledLine]) -> str:
    seconds, most = sum(line.seconds for line in lines), max(line.seconds for line in lines)
    out, notes = [], list[str]()
    legend = f"{_bar(_FORWARD, '0.8em')} forward {_bar(_PULLBACK, '0.8em')} pullback"
    for filename, rows in _files(lines):
        out.append(_row("th", _HEADINGS, legend, filename))
        for lineno, text, line in (row or (0, "...", None) for row in rows):
            times = (line.forward_seconds, line.pullback_seconds) if line else ()
            parts = zip((_FORWARD, _PULLBACK), times, strict=False)
            bars = "".join(_bar(colour, f"{12 * time / most:.2f}em") for colour, time in parts)
            cells = _cells(lineno, line, seconds, notes) if lineno else [""] * len(_HEADINGS)
            out.append(_row("td", cells, bars, text, line.reason if line else ""))
    listed = "<br>".join(f"[{n}] {html.escape(note)}" for n, note in enumerate(notes, 1))
    table = f'<table style="border-collapse:collapse;color:inherit;margin:0">{"".join(out)}</table>'
    title = html.escape(_title(name, lines))
    return f'<div style="overflow-x:auto"><p>{title}</p>{table}<p>{listed}</p></div>'
