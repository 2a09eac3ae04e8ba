"""Runs the `ROWS` of every `rows_*.py`, and holds the rows, the rules and the list together."""

import functools
import importlib
from pathlib import Path

import pytest
from table import check, is_too_new

from adcompiler.runtime.naming import dotted_name
from adcompiler.runtime.registry import REGISTRY, Constant, find_rule, load_rules

HERE = Path(__file__).parent
TABLES = {
    path.stem.removeprefix("rows_"): importlib.import_module(path.stem).ROWS
    for path in sorted(HERE.glob("rows_*.py"))
}
# Attributes that are views, or iterators, and no calls.
ATTRIBUTES = {f"numpy.ndarray.{name}" for name in ("T", "mT", "flat", "real", "imag")}

SINCE = {"numpy.unstack": "2.1", "numpy.matvec": "2.2", "numpy.vecmat": "2.2"}


def listed_names():
    for line in (HERE / "functions.txt").read_text().splitlines():
        if line.startswith("["):
            section = line.strip("[]")
        elif not line.startswith("#"):
            names = (f"{section}.{word}" for word in line.split())
            yield from (name for name in names if not is_too_new(SINCE.get(name, "2.0")))


def resolved(name):
    parts = name.split(".")
    found = importlib.import_module(parts[0])
    for count, part in enumerate(parts[1:], 2):
        if not hasattr(found, part):
            importlib.import_module(".".join(parts[:count]))
        found = getattr(found, part)
    return found


def ruled_forms(target):
    """What a rule for `target` may be registered on: itself, or the method that using it calls."""
    methods = [getattr(type(target), "__getitem__", None), getattr(target, "__func__", None)]
    if isinstance(target, type):
        methods.append(target.__call__)
    return [form for form in (target, *methods) if form is not None and find_rule(form)]


def is_for_the_device(function):
    """Those are tested in `tests/gpu`, and are registered only once that has imported CuPy."""
    names = dotted_name(function), str(getattr(function, "__module__", ""))
    return any(name.startswith(("cupy", "adcompiler.runtime.device")) for name in names)


@functools.cache
def covered():
    named = (target for rows in TABLES.values() for row in rows for target in row.covers)
    return {form for target in named for form in ruled_forms(target)}


@pytest.mark.parametrize(
    "row",
    [
        pytest.param(row, id=f"{table}-{row}", marks=[pytest.mark.slow] * row.slow)
        for table, rows in TABLES.items()
        for row in rows
    ],
)
def test_row(row):
    if row.is_too_new:
        pytest.skip("it needs a later NumPy or SciPy")
    check(row)


def test_every_listed_function_has_a_rule():
    names = [name for name in listed_names() if name not in ATTRIBUTES]
    assert [name for name in names if not ruled_forms(resolved(name))] == []


def test_every_rule_has_a_row():
    for name in listed_names():
        if name.startswith("scipy"):
            resolved(name)
    load_rules()
    missing = [
        dotted_name(function)
        for function, rule in REGISTRY.rules.items()
        if not isinstance(rule, Constant) and function not in REGISTRY.users
        if function not in covered() and not is_for_the_device(function)
    ]
    assert missing == []
