"""Takes the parts of an exported module, and returns its text."""

from __future__ import annotations

import ast
import re
import textwrap
from collections.abc import Iterator

from adcompiler.backends.export.bundle import Bundle
from adcompiler.backends.python.wrapping import STRING, WIDTH, outline, wrapped
from adcompiler.ir.printer import comment

_DOCSTRING = re.compile(r'(?ms)(^ *""".*?"""$)')
_GROUP = re.compile(r"(?<=[ (])\(")
# Rules of style that do not suit it. Its steps keep the user's names, branches and order, it finds
# NaN by `x != x`, compares arrays with truth values, and probes where the function may raise.
_EXEMPT = """\
# ruff: noqa: B002, B007, B015, B018, BLE001, E712, E741, FLY002, FURB163, PLR0124, PLR0133
# ruff: noqa: PLR1730, RUF001, RUF002, RUF003, RUF059, RUF100, SIM102, SIM108, SIM114, SIM300, UP018"""


def docstring(paragraphs: list[str], indent: str = "") -> str:
    """No character of the paragraphs can end it. One with several lines keeps them."""
    lines: list[str] = []
    for paragraph in paragraphs:
        for line in paragraph.split("\n"):
            text = "".join(c if c.isprintable() else " " for c in line)
            lead = " " * (len(text) - len(text.lstrip()))
            lines += textwrap.wrap(text, WIDTH - len(indent) - 8, subsequent_indent=lead)
        lines.append("")
    body = "\n".join(lines).replace("\\", "\\\\").replace('"', "'")
    return textwrap.indent(f'"""{body.rstrip() if len(lines) == 2 else body}"""', indent)


def module_text(about: list[str], public: dict[str, str], steps: list[str], bundle: Bundle) -> str:
    """`public` are the functions that it offers, by name, and `steps` the generated ones."""
    bundle.finish("\n".join([*public.values(), *steps]))
    sections = [*public.values(), *steps]
    titles = "Helpers", "Data"
    for title, nodes in zip(titles, (bundle.helpers, bundle.data), strict=True):
        sections += [comment(title), *_definitions(nodes)] if nodes else []
    heading = "\n".join(bundle.imports())
    body = "\n\n\n".join([f"{heading}\n\n__all__ = {sorted(public)!r}".lstrip(), *sections])
    tidy = "".join(_tidied(part) for part in _DOCSTRING.split(f"{body}\n"))
    # A later Python prints some f-strings in a way that the patterns here would misread.
    is_same = ast.dump(ast.parse(tidy)) == ast.dump(ast.parse(body))
    return f"{docstring(about)}\n\n{_EXEMPT}\n\n{tidy if is_same else body}"


def _definitions(nodes: list[ast.stmt]) -> Iterator[str]:
    """Assignments that follow one another make one block."""
    block: list[str] = []
    for node in nodes:
        parts = _DOCSTRING.split(ast.unparse(ast.fix_missing_locations(node)))
        parts[::2] = ("\n".join(map(_with_fewer_brackets, x.split("\n"))) for x in parts[::2])
        text = "".join(parts)
        if isinstance(node, (ast.FunctionDef, ast.ClassDef)):
            yield from ["\n".join(block)] * bool(block)
            yield text
            block = []
        else:
            block.append(text)
    yield from ["\n".join(block)] * bool(block)


def _with_fewer_brackets(line: str) -> str:
    """`ast.unparse` puts them around each tuple and generator, and many an operand."""

    def meaning(text: str) -> str | None:
        try:
            return ast.dump(ast.parse(text.strip().removeprefix("el") + " 0" * text.endswith(":")))
        except SyntaxError:
            return None

    for found in reversed([*_GROUP.finditer(line)] if len(line) < 4 * WIDTH else []):
        start = found.start()
        stop = outline(line[start:]).find(")") + start
        inside, is_doubled = outline(line[start + 1 : stop]), line[start - 1] == "("
        shorter = line[:start] + line[start + 1 : stop] + line[stop + 1 :]
        is_clearer = re.search(" (and|or|:=|[&|]) ", inside) and not is_doubled
        if not is_clearer and (wanted := meaning(line)) and meaning(shorter) == wanted:
            line = shorter
    return line


def _tidied(text: str) -> str:
    if text.lstrip(" ").startswith('"""'):
        return text
    return "\n".join(part for line in text.split("\n") for part in _lines(line))


def _lines(line: str) -> list[str]:
    if line.lstrip().startswith("#"):
        # Within the user's line, a comment for a tool would now speak of other code.
        line = re.sub(r"(?i)(?<=\S) *#\s*(noqa|type:|ruff:|fmt:|isort:|py\w+:).*", "", line)
        lead = line[: line.index("#")] + "#     "
        return textwrap.wrap(line, WIDTH, subsequent_indent=lead, break_on_hyphens=False)
    return wrapped(STRING.sub(_double_quoted, line))


def _double_quoted(match: re.Match[str]) -> str:
    inside = match[1][1:-1]
    return (
        match[0] if '"' in inside or "\\" in inside else f'{match[0][: -len(match[1])]}"{inside}"'
    )
