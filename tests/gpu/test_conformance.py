"""The conformance cases on the device, judged against their plain calls there."""

import pytest
from cases import FILES, verdicts
from moving import MODES
from verdicts import assert_all_right

# How many must take part in each mode: about nine tenths of those whose plain calls work.
FLOORS = {
    "classics": (8, 4),
    "core": (20, 16),
    "edges": (4, 3),
    "faithful": (10, 7),
    "fields_computing": (1, 0),
    "fields_living": (3, 2),
    "fields_physical": (3, 3),
    "further": (2, 2),
    "hazards": (9, 8),
    "language": (28, 27),
    "libraries": (2, 2),
    "mutation": (33, 0),
    "nested": (8, 3),
    "programs": (7, 1),
    "reported": (27, 16),
    "solvers": (0, 3),
}


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("name", FILES)
def test_cases(name, mode):
    assert_all_right(verdicts(name, mode), FLOORS[name][MODES.index(mode)])
