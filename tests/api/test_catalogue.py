"""The names of the functions that have rules, and the list of them in the docs."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
from test_table import listed_names

from adcompiler.cli import catalogue

DOCS = Path(__file__).parents[2] / "docs"


def test_names_are_sorted_and_spelt_as_users_spell_them():
    names = catalogue.rule_names()
    assert names == sorted(set(names))
    assert [name for name in listed_names() if name not in names] == []
    assert {"abs", "numpy.argmax", "numpy.acos", "scipy.special.psi"} <= set(names)
    assert not [name for name in catalogue.library_rules() if "._" in name or "adcompiler" in name]


def test_constant_functions_are_told_apart():
    names = catalogue.differentiable_names()
    assert "numpy.linalg.eigh" in names and "numpy.linalg.matrix_rank" not in names


def test_the_list_in_the_docs_is_current(tmp_path):
    page = (DOCS / "rules.md").read_text()
    # In a process of its own, the script sees none of the rules that other tests register.
    subprocess.run([sys.executable, DOCS / "list_rules.py", tmp_path / "rules.md"], check=True)
    fresh = (tmp_path / "rules.md").read_text()
    if re.search("The names are those of .*", fresh).group() not in page:
        pytest.skip("other versions of the libraries have other functions")
    assert fresh == page, "run: python docs/list_rules.py"
