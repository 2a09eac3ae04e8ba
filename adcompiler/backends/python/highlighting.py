"""Takes generated source, and returns it coloured for a terminal or laid out for a notebook."""

from __future__ import annotations

import html
import re
from collections.abc import Iterable
from typing import Any

_USERS_LINE = re.compile(r"^ *# (.*?:\d+)  (.*)\n", re.MULTILINE)
# The colours are for a light background, which a notebook's theme may not give.
_FRAME = "background:#fff;color:#000;padding:0.5em;overflow-x:auto"
_CELL = "background:#fff;text-align:left;vertical-align:top;padding:0.1em 0.8em"
_CODE = "margin:0;background:none;color:inherit;white-space:pre"


def for_terminal(code: str) -> str:
    return _highlighted(code, "terminal")


def as_html(functions: Iterable[str], notes: Iterable[str]) -> str:
    """Each step of `functions` beside the user's line that it comes from, under some notes."""
    rows = []
    for function in functions:
        header, *parts = _USERS_LINE.split(function)
        rows.append(_row("", "", header))
        rows += map(_row, parts[::3], parts[1::3], parts[2::3])
    listed = "".join(f"<p>{html.escape(note)}</p>" for note in notes)
    return f'<div style="{_FRAME}">{listed}<table>{"".join(rows)}</table></div>'


def _row(place: str, users: str, generated: str) -> str:
    codes = (_highlighted(c, "html", nowrap=True, noclasses=True) for c in (users, generated))
    cells = html.escape(place), *(f'<pre style="{_CODE}">{code.rstrip()}</pre>' for code in codes)
    return "<tr>" + "".join(f'<td style="{_CELL}">{cell}</td>' for cell in cells) + "</tr>"


def _highlighted(code: str, medium: str, **options: Any) -> str:
    # Imported here, since most programs never show their source.
    from pygments import formatters, highlight, lexers  # type: ignore[import-untyped]

    formatter = formatters.get_formatter_by_name(medium, **options)
    return str(highlight(code, lexers.PythonLexer(), formatter))
