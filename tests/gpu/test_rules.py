"""A sample of the rows of rules on the device. `python tests/gpu/rows.py --all` runs the rest."""

import pytest
from moving import MODES
from rows import TABLES, verdicts
from verdicts import assert_all_right

# How many must take part in each mode: about nine tenths of those whose plain calls work.
FLOORS = {
    "arrays": (120, 105),
    "effects": (24, 22),
    "elementwise": (77, 76),
    "fft": (65, 28),
    "linalg": (60, 60),
    "products": (110, 108),
    "reductions": (106, 102),
    "scalars": (29, 28),
    "scipy": (44, 33),
    "scipy_filters": (45, 0),
    "scipy_linalg": (10, 0),
    "scipy_special": (2, 0),
}


@pytest.mark.parametrize("mode", ["cupy", pytest.param("dispatch", marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", TABLES)
def test_rows(name, mode):
    assert_all_right(verdicts(name, mode), FLOORS[name][MODES.index(mode)])
