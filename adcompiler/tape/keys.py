"""Lookups in a dict. A memo keyed by a float would take an active value for a constant."""

from __future__ import annotations

from typing import Any

from adcompiler.errors import UnsupportedError
from adcompiler.runtime.edges import ZONE, count_edges
from adcompiler.runtime.naming import dotted_name
from adcompiler.structures import trees
from adcompiler.tape import special, text
from adcompiler.tape.core import Tape
from adcompiler.tape.libraries import is_installed
from adcompiler.tape.reach import floats_in_key

_EXACT = {int, str, bool, type(None)}


class _Probe:
    """Finds the stored key that equals a given one, in the time of a lookup."""

    def __init__(self, key: Any) -> None:
        self.key = self.stored = key

    def __hash__(self) -> int:
        return hash(self.key)

    def __eq__(self, other: object) -> bool:
        equal = other is self.key or bool(other == self.key)
        self.stored = other if equal else self.stored
        return equal

    __array_ufunc__ = None  # a NumPy scalar then leaves the comparison to this class


def _parts(key: Any) -> list[Any]:
    """The parts of a key that take part in its equality, in order."""
    if isinstance(key, (tuple, frozenset)):
        return [leaf for part in key for leaf in _parts(part)]
    if not special.python_method(key, "__eq__"):
        return [key]
    return floats_in_key(key) if is_installed(type(key)) else list(trees.leaves(key))


def is_simple(tape: Tape, key: Any) -> bool:
    """Whether a lookup by `key` needs no check, and runs no Python code."""
    kind = type(key)
    if kind is str:
        return not (tape.printed or tape.is_hashed)
    if tape.rounded:
        return False
    return not tape.keyed and (kind in _EXACT or (kind is tuple and set(map(type, key)) <= _EXACT))


def holds_active(tape: Tape, key: Any) -> bool:
    return any(map(tape.node, _parts(key)))


def check_lookup(tape: Tape, mapping: Any, key: Any) -> None:
    """Refuse a hit on an equal key, unless that is the same variable or both are constant."""
    if tape.rounded and (tape.is_hashed or type(key) is not str):
        count_edges(ZONE, special.compare(tape, [key], dict.__contains__, mapping, key))
    if tape.printed:
        _check_text(mapping, key)
    if type(key) is str or not (tape.keyed or holds_active(tape, key)):
        return
    probe = _Probe(key)
    if not special.compare(tape, [key], dict.__contains__, mapping, probe):
        return
    given, stored = ([tape.node(leaf) for leaf in _parts(k)] for k in (key, probe.stored))
    if given != stored and (any(given) or any(stored)):
        raise UnsupportedError(
            "a differentiated value is the key of an entry stored for an equal value",
            "Compute the entry again, or look it up by ad.stop_gradient(key).",
        )


def _check_text(mapping: Any, key: Any) -> None:
    """The same for a key that spells a number, unless the entry was stored under that very text."""
    if type(key) is str and text.spells_fraction(key):
        probe = _Probe(key)
        if dict.__contains__(mapping, probe) and probe.stored is not key:
            raise UnsupportedError(
                "a key spells a number, and a differentiated value was turned into text earlier",
                "Compute the entry again, or format ad.stop_gradient(value).",
            )


def note_store(tape: Tape, key: Any) -> None:
    if type(key) is not str and not tape.keyed:
        tape.keyed = holds_active(tape, key)


def check_cache(tape: Tape, cache: Any, args: Any, kwargs: Any) -> None:
    """Refuse a call of a compiled cache whose key holds an active value."""
    if holds_active(tape, (*args, *kwargs.values())):
        raise UnsupportedError(
            f"{dotted_name(cache)} is cached, and is called with a differentiated value",
            "Call it without the cache, as its .__wrapped__, or use ad.stop_gradient.",
        )
