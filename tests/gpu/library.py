"""The `cupy` and `cupyx` that the tests here use, and counts of what they do on the device.

They are the stand-in, unless ADCOMPILER_TEST_CUPY=real asks for whichever package is installed.
"""

import atexit
import contextlib
import dataclasses
import importlib
import os
import shutil
import sys
import tempfile
from pathlib import Path
from unittest import mock

IS_REAL = os.environ.get("ADCOMPILER_TEST_CUPY") == "real"


def _install():
    """A folder that holds the stand-in, named so that adcompiler takes it for a library's."""
    root = Path(tempfile.mkdtemp())
    atexit.register(shutil.rmtree, root, ignore_errors=True)
    (root / "site-packages").symlink_to(Path(__file__).resolve().parent / "standin")
    return str(root / "site-packages")


# What a child process needs on its path to import the same package.
PATHS = [] if IS_REAL else [_install()]


def _imported():
    sys.path[:0] = PATHS
    try:
        importlib.import_module("cupy").zeros(1).get()
        return sys.modules["cupy"], importlib.import_module("cupyx")
    except Exception as error:
        if not IS_REAL:
            raise
        reason = f"{type(error).__name__}: {error}"
        raise RuntimeError(f"These tests need CuPy and a GPU that it can use. {reason}") from None
    finally:
        del sys.path[: len(PATHS)]  # or the child processes of other tests would find it


cupy, cupyx = _imported()
_totals = getattr(cupy, "_counts", None)


@dataclasses.dataclass
class Counts:
    """Each is None on a library that does not count."""

    syncs: int | None = None  # downloads, and whatever else waits for the device
    uploads: int | None = None
    launches: int | None = None
    is_probed: bool = False  # whether the function stood on an edge, and was run beside it


@contextlib.contextmanager
def counting():
    """`with counting() as counts:` fills `counts` when the block ends.

    Its `syncs` leave out the one read of its edges' counts that each derivative may make.
    """
    from adcompiler.driver import usual_edges, watching

    def spy(owner, name):
        return mock.patch.object(owner, name, autospec=True, side_effect=getattr(owner, name))

    counts, before = Counts(), _totals and _totals()
    try:
        with (
            spy(usual_edges, "to_host") as reads,
            spy(watching.Watch, "__init__") as derivatives,
            spy(watching.Watch, "unseen") as probes,
        ):
            yield counts
    finally:
        if _totals:
            spent = [now - then for now, then in zip(_totals(), before, strict=True)]
            counts.syncs, counts.uploads, counts.launches = spent
            counts.syncs -= min(reads.call_count, derivatives.call_count or 1)
            counts.is_probed = probes.called
