"""Takes data that a function reads from outside, and returns an expression that makes it again."""

from __future__ import annotations

import ast
import base64
import functools
import io
import logging
import random
import sys
import zlib
from typing import Any

import numpy as np

from adcompiler.backends.python.spelling import Speller

_MOST_LISTED = 1000  # elements; a larger array is packed, which Python also reads faster
_PACKED_WIDTH = 88


def unpacked_array(text: str) -> np.ndarray:
    """The array of a compressed .npy file, which is given in base 64."""
    return np.load(io.BytesIO(zlib.decompress(base64.b64decode(text))))


def generator_at(state: dict[str, Any]) -> np.random.Generator:
    bits = getattr(np.random, state["bit_generator"])()
    bits.state = state
    return np.random.Generator(bits)


def literal(value: Any, speller: Speller) -> ast.expr | None:
    """None for what is no data. The parts of a container are spelled by `speller`."""
    kind, spell = type(value), speller.constant
    if kind is list:
        return ast.List([*map(spell, value)])
    if kind is dict:
        return ast.Dict([*map(spell, value)], [*map(spell, value.values())])
    if kind in (set, frozenset):
        return speller.applied(kind, spell(sorted(value, key=repr)))
    if kind in (slice, range):
        return speller.applied(kind, *map(spell, (value.start, value.stop, value.step)))
    if kind is functools.partial:
        keywords = {name: spell(item) for name, item in value.keywords.items()}
        found: ast.expr = speller.invoke(
            spell(kind), [*map(spell, (value.func, *value.args))], keywords
        )
        return found
    if kind is np.ndarray and value.dtype.kind in "biufc":
        return _array(value, speller)
    if isinstance(value, logging.Logger):
        return speller.applied(logging.getLogger, *[spell(value.name)] * bool(value.parent))
    if kind is np.random.Generator and hasattr(np.random, type(value.bit_generator).__name__):
        return speller.applied(generator_at, spell(value.bit_generator.state))
    shared = {
        ("sys", "stdout"): sys.stdout,
        ("sys", "stderr"): sys.stderr,
        ("random", "random.__self__"): random.random.__self__,  # type: ignore[attr-defined]
        ("numpy", "random.random.__self__"): np.random.random.__self__,  # type: ignore[attr-defined]
    }
    return next((speller.reference(*path) for path, x in shared.items() if x is value), None)


def _array(array: np.ndarray, speller: Speller) -> ast.expr:
    if 0 < array.size <= _MOST_LISTED and array.flags.c_contiguous and array.dtype.char not in "gG":
        is_implied = array.dtype in (np.float64, np.bool_, np.complex128)
        parts = [array.tolist()] if is_implied else [array.tolist(), array.dtype]
        return speller.applied(np.array, *map(speller.constant, parts))
    np.save(file := io.BytesIO(), array)
    text = base64.b64encode(zlib.compress(file.getvalue())).decode()
    # The spaces are where its lines may break, and the decoder passes over them.
    rows = (text[start : start + _PACKED_WIDTH] for start in range(0, len(text), _PACKED_WIDTH))
    return speller.applied(unpacked_array, ast.Constant(" ".join(rows)))
