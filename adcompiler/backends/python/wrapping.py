"""Takes one statement on one line, and returns it on as many as keep it within the width."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterator

WIDTH = 100
_STEP = "    "
STRING = re.compile(r"""(?:\b[bf])?("(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')""")
# Where a line may break, the loosest first. A comma ends its line, and an operator starts the next.
_BREAKS = [
    re.compile(pattern)
    for pattern in (
        r" (?=for )", r"(?<=,) ", r" (?=(if|else) )", r" (?=or )", r" (?=and )",
        r" (?=([<>]=?|[=!]=) )", r" (?=[|^&] )", r" (?=[-+] )", r" (?=([*/@%]|//) )",
    )
]  # fmt: skip
_STATEMENT = re.compile(r"(return |(?:el)?if |while |for .*? in |.*? [-+*/|&]?= )(.*?)(:?)")


def wrapped(line: str) -> list[str]:
    text = line.lstrip()
    indent = line[: len(line) - len(text)]
    if len(line) <= WIDTH or text.startswith("#"):
        return [line]
    if not (parts := _STATEMENT.fullmatch(outline(text))):
        return _opened(text, indent)
    head, value, tail = (text[slice(*parts.span(n))] for n in (1, 2, 3))
    if head.endswith(" = ") and "," in parts[1] and len(head) > len(value):
        names = _expression(head[:-3], indent + _STEP)
        return [f"{indent}(", *names, *_opened(f") = {value}", indent)]
    if any(pattern.search(parts[2]) for pattern in _BREAKS) or not value.endswith((")", "]", "}")):
        return [f"{indent}{head}(", *_expression(value, indent + _STEP), f"{indent}){tail}"]
    return _opened(text, indent)


def outline(text: str) -> str:
    """The text with a filler for all that lies in a string or between brackets."""
    out, depth = [], 0
    for letter in STRING.sub(lambda match: "_" * len(match[0]), text):
        depth = max(depth - (letter in ")]}"), 0)
        out.append("_" if depth else letter)
        depth += letter in "([{"
    return "".join(out)


def _expression(text: str, indent: str) -> list[str]:
    """The lines of what lies between two brackets."""
    if len(indent + text) <= WIDTH:
        return [indent + text]
    shape = outline(text)
    for pattern in _BREAKS:
        if places := [match.start() for match in pattern.finditer(shape)]:
            ends = zip([-1, *places], [*places, None], strict=True)
            pieces = _packed([text[start + 1 : stop] for start, stop in ends], WIDTH - len(indent))
            return [line for piece in pieces for line in _expression(piece, indent)]
    return _opened(text, indent) if re.search(r"[(\[{]", shape) else _string(text, indent)


def _packed(pieces: list[str], room: int) -> Iterator[str]:
    line, *rest = pieces
    for piece in rest:
        if len(line) + len(piece) < room:
            line += f" {piece}"
        else:
            yield line
            line = piece
    yield line


def _opened(text: str, indent: str) -> list[str]:
    """The text with the contents of its fullest brackets on lines of their own."""
    groups = re.finditer(r"(?<=[(\[{])_+(?=[)\]}])", outline(text))
    found = max(groups, key=lambda match: len(match[0]), default=None)
    if found is None or len(indent + text) <= WIDTH:
        return [indent + text]
    start, stop = found.span()
    inner = _expression(text[start:stop], indent + _STEP)
    return [*_opened(text[:start], indent), *inner, *_opened(text[stop:], indent)]


def _string(text: str, indent: str) -> list[str]:
    """A long literal as several, which Python joins. It is cut only at a plain space."""
    found = STRING.fullmatch(text.removesuffix(","))
    if not found or "\\" in text or re.search(r"\{[^}]* ", text):
        return [indent + text]
    prefix, quote = text[: found.start(1)], found[1][0]
    room = max(WIDTH - len(indent) - 5, 20)
    options = {"drop_whitespace": False, "break_long_words": False, "break_on_hyphens": False}
    parts = textwrap.wrap(found[1][1:-1], room, **options)  # type: ignore[arg-type]
    lines = [f"{indent}{prefix}{quote}{part}{quote}" for part in parts]
    return [*lines[:-1], lines[-1] + text[found.end() :]] if parts else [indent + text]
