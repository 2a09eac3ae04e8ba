"""A few of the fuzzer's programs on the device. `python tests/gpu/fuzzing.py` runs more."""

from fuzzing import verdicts
from verdicts import assert_all_right


def test_random_programs():
    assert_all_right(verdicts(range(16)), 12)
