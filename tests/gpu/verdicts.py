"""What the runs of cases and of rows share: verdicts, the check of transfers, and the report."""

import collections
import contextlib
import os
import tempfile
import traceback
import warnings

import numpy as np
from library import counting

import adcompiler as ad
from adcompiler.driver.fallback import Fault

RIGHT, ABSENT = "right", "absent"
# What the errors say of calls that have a rule in SciPy, and none in `cupyx.scipy`.
REFUSED = (
    "do not cover `zi`",
    "cupyx.scipy.signal.get_window",
    "cupyx.scipy.signal.lfilter_zi",
    "cupyx.scipy.signal.sosfiltfilt",
    "cupyx.scipy.interpolate",
    "cupyx.scipy.sparse",
    "cupyx.scipy.spatial.distance",
)


class Absent(Exception):
    """The plain call does not work on the device, or cannot be judged there."""


class Transfers(AssertionError):
    """The gradient waits for the device, or uploads, more often than the plain call."""


@contextlib.contextmanager
def plain_call():
    try:
        yield
    except Exception as error:
        raise Absent(f"{type(error).__name__}: {error}") from error


@contextlib.contextmanager
def noting(step):
    try:
        yield
    except Exception as error:
        error.add_note(step)
        raise


def counted(function, *args):
    with counting() as counts:
        result = function(*args)
    return result, counts


def assert_no_more_transfers(ours, plain, host_numbers):
    """The derivative in a number of the host has to come from the device."""
    if plain.syncs is None or ours.is_probed:
        return
    if ours.syncs > plain.syncs + host_numbers:
        raise Transfers(f"{ours.syncs} syncs, for {plain.syncs} and {host_numbers} host numbers")
    if ours.uploads > plain.uploads:
        raise Transfers(f"{ours.uploads} uploads, and the plain call makes {plain.uploads}")


def verdict(check, *args):
    """Run a check. Returns a word, a line that gives the reason, and the exception."""
    try:
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            check(*args)
    except Exception as error:
        kinds = {Absent: ABSENT, Transfers: "transfers", AssertionError: "WRONG"}
        kinds |= {ad.ADError: "refused", Exception: "crashed"}
        word = next(word for kind, word in kinds.items() if isinstance(error, kind))
        if word == "refused" and any(text in str(error) for text in REFUSED):
            word = ABSENT
        parts = [*getattr(error, "__notes__", ())[-1:], type(error).__name__ * (word == "crashed")]
        return word, " ".join(" ".join([*parts, str(error)]).split())[:300], error
    return RIGHT, "", None


def assert_all_right(verdicts, floor):
    verdicts = [found[:3] for found in verdicts if found[1] != ABSENT]
    failures = [f"{word}: {name}: {reason}" for name, word, reason in verdicts if word != RIGHT]
    assert not failures, "\n".join(failures)
    assert len(verdicts) >= floor, f"only {len(verdicts)} take part"


def add_options(parser, modes):
    parser.add_argument("-k", default="", help="only those whose name holds this word")
    parser.add_argument("--mode", choices=modes, help="only this way of calling the library")
    parser.add_argument("--absent", action="store_true", help="also say why some take no part")
    parser.add_argument("--trace", action="store_true", help="print each failure's traceback")


def report(verdicts, options):
    """Print a line for each failure, and a tally. Returns the exit status."""
    Fault.strict, tally = True, collections.Counter()
    with tempfile.TemporaryDirectory() as os.environ["ADCOMPILER_CACHE_DIR"]:
        for name, word, reason, error in verdicts:
            tally[word] += 1
            if word != RIGHT and (word != ABSENT or options.absent):
                print(f"{word}: {name}: {reason}", flush=True)
                if options.trace:
                    traceback.print_exception(error)
    absent, right = tally.pop(ABSENT, 0), tally.pop(RIGHT, 0)
    others = "".join(f", {number} {word}" for word, number in tally.items())
    print(f"{right}/{right + tally.total()} right{others}; {absent} take no part")
    return 0 if right and not tally else 1
