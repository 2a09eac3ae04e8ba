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


class Patterns(Expressions):
    def matches(self, pattern: Any, subject: Operand, captures: dict[str, str]) -> Operand:
        """Whether `subject` matches. Captures go to the temporaries that `captures` names."""
        inner = functools.partial(self.matches, captures=captures)
        match pattern:
            case gast.MatchValue():
                equal = self.run(operator.eq, subject, self.value(pattern.value))
                return self.run(operator.truth, equal)
            case gast.MatchSingleton():
                return self.run(operator.is_, subject, Const(pattern.value))
            case gast.MatchAs() | gast.MatchStar():
                if pattern.name:
                    self.store(captures[pattern.name], subject)
                part = getattr(pattern, "pattern", None)
                return Const(True) if part is None else inner(part, subject)
            case gast.MatchOr():
                tests: list[Test] = [functools.partial(inner, p, subject) for p in pattern.patterns]
                return self.first_truth(tests, stop=True)
            case gast.MatchSequence():
                return self._matches_sequence(pattern.patterns, subject, inner)
            case gast.MatchMapping():
                return self._matches_mapping(pattern, subject, inner)
        return self._matches_class(pattern, subject, inner)

    def all_of(self, tests: list[Test]) -> Operand:
        return self.first_truth(tests, stop=False)

    def _matches_sequence(self, parts: list[Any], subject: Operand, inner: Any) -> Operand:
        star = next((i for i, part in enumerate(parts) if isinstance(part, gast.MatchStar)), None)
        fits, least = (operator.eq, len(parts)) if star is None else (operator.ge, len(parts) - 1)

        def items_match() -> Operand:
            pairs = zip(parts, self.split(subject, len(parts), star), strict=True)
            return self.all_of([functools.partial(inner, part, item) for part, item in pairs])

        return self.all_of(
            [
                lambda: self.call(intrinsics.matches_sequence, subject),
                lambda: self.run(fits, self.run(len, subject), least),
                items_match,
            ]
        )

    def _present_and_matches(self, found: Operand, part: Any, inner: Any) -> Operand:
        present = self.run(operator.is_not, found, UNSET)
        return self.all_of([lambda: present, lambda: inner(part, found)])

    def _matches_mapping(self, pattern: Any, subject: Operand, inner: Any) -> Operand:
        keys = [self.value(key) for key in pattern.keys]

        def entry_matches(key: Operand, part: Any) -> Operand:
            found = self.run(self.run(getattr, subject, "get"), key, UNSET)
            return self._present_and_matches(found, part, inner)

        def capture_rest() -> Operand:
            taken = self.call(intrinsics.new_tuple, *keys)
            rest = self.call(intrinsics.without_keys, self.run(dict, subject), taken)
            return inner(gast.MatchAs(None, pattern.rest), rest)

        tests: list[Test] = [lambda: self.call(intrinsics.matches_mapping, subject)]
        pairs = zip(keys, pattern.patterns, strict=True)
        tests += [functools.partial(entry_matches, key, part) for key, part in pairs]
        return self.all_of([*tests, capture_rest] if pattern.rest else tests)

    def _matches_class(self, pattern: Any, subject: Operand, inner: Any) -> Operand:
        cls = self.value(pattern.cls)

        def named_matches(name: Any, part: Any) -> Operand:
            return self._present_and_matches(self.run(getattr, subject, name, UNSET), part, inner)

        def positional_matches(position: int, part: Any) -> Operand:
            name = self.run(intrinsics.match_attribute, cls, position)
            whole = self.run(operator.is_, name, None)
            return self.choose(
                whole, lambda: inner(part, subject), lambda: named_matches(name, part)
            )

        named = zip(pattern.kwd_attrs, pattern.kwd_patterns, strict=True)
        tests: list[Test] = [lambda: self.run(isinstance, subject, cls)]
        tests += [functools.partial(positional_matches, *p) for p in enumerate(pattern.patterns)]
        tests += [functools.partial(named_matches, *pair) for pair in named]
        return self.all_of(tests)
