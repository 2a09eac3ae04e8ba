"""Lowers the patterns of a `match` statement to tests and assignments."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

import gast

from adcompiler.frontend.expressions import Expressions
from adcompiler.ir.nodes import Const, Operand
from adcompiler.runtime import intrinsics
from adcompiler.runtime.intrinsics import UNSET

Test = Callable[[], Operand]


def matches(s: Expressions, pattern: Any, subject: Operand, captures: dict[str, str]) -> Operand:
    """Whether `subject` matches. Captures go to the temporaries that `captures` names."""
    inner = functools.partial(matches, s, captures=captures)
    match pattern:
        case gast.MatchValue():
            equal = s.run(operator.eq, subject, s.value(pattern.value))
            return s.run(operator.truth, equal)
        case gast.MatchSingleton():
            return s.run(operator.is_, subject, Const(pattern.value))
        case gast.MatchAs() | gast.MatchStar():
            if pattern.name:
                s.store(captures[pattern.name], subject)
            part = getattr(pattern, "pattern", None)
            return Const(True) if part is None else inner(part, subject)
        case gast.MatchOr():
            tests: list[Test] = [functools.partial(inner, p, subject) for p in pattern.patterns]
            return s.first_truth(tests, stop=True)
        case gast.MatchSequence():
            return _matches_sequence(s, pattern.patterns, subject, inner)
        case gast.MatchMapping():
            return _matches_mapping(s, pattern, subject, inner)
    return _matches_class(s, pattern, subject, inner)


def _all_of(s: Expressions, tests: list[Test]) -> Operand:
    return s.first_truth(tests, stop=False)


def _matches_sequence(s: Expressions, parts: list[Any], subject: Operand, inner: Any) -> Operand:
    star = next((i for i, part in enumerate(parts) if isinstance(part, gast.MatchStar)), None)
    fits, least = (operator.eq, len(parts)) if star is None else (operator.ge, len(parts) - 1)

    def items_match() -> Operand:
        pairs = zip(parts, s.split(subject, len(parts), star), strict=True)
        return _all_of(s, [functools.partial(inner, part, item) for part, item in pairs])

    return _all_of(
        s,
        [
            lambda: s.call(intrinsics.matches_sequence, subject),
            lambda: s.run(fits, s.run(len, subject), least),
            items_match,
        ],
    )


def _present_and_matches(s: Expressions, found: Operand, part: Any, inner: Any) -> Operand:
    present = s.run(operator.is_not, found, UNSET)
    return _all_of(s, [lambda: present, lambda: inner(part, found)])


def _matches_mapping(s: Expressions, pattern: Any, subject: Operand, inner: Any) -> Operand:
    keys = [s.value(key) for key in pattern.keys]

    def entry_matches(key: Operand, part: Any) -> Operand:
        found = s.run(s.run(getattr, subject, "get"), key, UNSET)
        return _present_and_matches(s, found, part, inner)

    def capture_rest() -> Operand:
        taken = s.call(intrinsics.new_tuple, *keys)
        rest = s.call(intrinsics.without_keys, s.run(dict, subject), taken)
        return inner(gast.MatchAs(None, pattern.rest), rest)

    tests: list[Test] = [lambda: s.call(intrinsics.matches_mapping, subject)]
    pairs = zip(keys, pattern.patterns, strict=True)
    tests += [functools.partial(entry_matches, key, part) for key, part in pairs]
    return _all_of(s, [*tests, capture_rest] if pattern.rest else tests)


def _matches_class(s: Expressions, pattern: Any, subject: Operand, inner: Any) -> Operand:
    cls = s.value(pattern.cls)

    def named_matches(name: Any, part: Any) -> Operand:
        return _present_and_matches(s, s.run(getattr, subject, name, UNSET), part, inner)

    def positional_matches(position: int, part: Any) -> Operand:
        name = s.run(intrinsics.match_attribute, cls, position)
        whole = s.run(operator.is_, name, None)
        return s.choose(whole, lambda: inner(part, subject), lambda: named_matches(name, part))

    named = zip(pattern.kwd_attrs, pattern.kwd_patterns, strict=True)
    tests: list[Test] = [lambda: s.run(isinstance, subject, cls)]
    tests += [functools.partial(positional_matches, *p) for p in enumerate(pattern.patterns)]
    tests += [functools.partial(named_matches, *pair) for pair in named]
    return _all_of(s, tests)
