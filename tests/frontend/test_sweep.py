"""A sample of the sweep, which also runs by itself: python tests/frontend/sweep.py"""

import collections

import pytest
from frontend.sweep import PACKAGES, files_of, functions_in, outcome_of

FILES, FUNCTIONS_PER_FILE = 12, 12


@pytest.mark.parametrize("package", PACKAGES)
def test_library_functions_compile_unless_they_are_async(package):
    paths = [path for path in files_of(package) if 4_000 < path.stat().st_size < 60_000]
    outcomes = collections.Counter(
        outcome_of(function)
        for path in paths[:: len(paths) // FILES]
        for function in list(functions_in(path))[:FUNCTIONS_PER_FILE]
    )
    assert outcomes.pop("verified") > 50
    assert all("`async`" in outcome for outcome in outcomes), outcomes
