"""A sample of the rows of rules on the device. `python tests/gpu/rows.py --all` runs the rest."""

import pytest
from moving import MODES
from rows import TABLES, verdicts
from verdicts import assert_all_right

pytestmark = pytest.mark.skip(reason="adcompiler does not take CuPy's arrays yet")

# How many must take part in each mode: about nine tenths of those whose plain calls work.
FLOORS = {
    "arrays": (125, 108),
    "effects": (26, 27),
    "elementwise": (77, 76),
    "fft": (80, 36),
    "linalg": (63, 63),
    "products": (108, 107),
    "reductions": (115, 111),
    "scalars": (29, 28),
    "scipy": (51, 33),
    "scipy_filters": (61, 0),
    "scipy_linalg": (14, 0),
}


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("name", TABLES)
def test_rows(name, mode):
    assert_all_right(verdicts(name, mode), FLOORS[name][MODES.index(mode)])
