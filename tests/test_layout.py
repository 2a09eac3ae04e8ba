"""What import-linter cannot hold: who may catch everything, and what the rules may import."""

import ast
import collections
from pathlib import Path

ROOT = Path(__file__).parents[1]


def nodes(folder, kind):
    for path in sorted((ROOT / folder).rglob("*.py")):
        found = (node for node in ast.walk(ast.parse(path.read_bytes())) if isinstance(node, kind))
        yield from ((path.relative_to(ROOT).as_posix(), node) for node in found)


def test_one_place_falls_back():
    handlers = nodes("adcompiler", ast.ExceptHandler)
    broad = {path for path, node in handlers if getattr(node.type, "id", None) == "Exception"}
    # These catch what a library raises for a sample, a constant or an effect, and a user's file.
    around_others = {"ops/inference", "cli/commands", "cli/targets", "tape/once"}
    around_others.add("driver/probes")  # and what the user's function raises outside its domain
    around_others |= {
        f"typed/specialise/{name}" for name in ("primitives", "outside", "text_calls")
    }
    assert broad == {f"adcompiler/{name}.py" for name in ("driver/fallback", *around_others)}


def test_rules_reach_the_compiler_through_one_module():
    imports = nodes("rules", ast.ImportFrom)
    inside = {path for path, node in imports if (node.module or "").startswith("adcompiler.")}
    assert inside == {"rules/helpers.py"}


def test_no_two_files_of_the_compiler_have_one_name():
    names = collections.Counter(path.stem for path in (ROOT / "adcompiler").rglob("*.py"))
    assert [name for name, count in names.items() if count > 1] == ["__init__"]
