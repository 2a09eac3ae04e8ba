"""Takes two code objects, and says whether they do the same.

Patch releases of Python share their `.pyc` files, yet give one text other positions, and lay out
its jumps differently. So the two are walked side by side along every path, and each step that does
something must be the same. No edit that changes what the code does can pass.
"""

from __future__ import annotations

import dis
import inspect
import itertools
import re
from collections.abc import Iterator
from types import CodeType
from typing import Any, NamedTuple

# GET_ITER is implied by the loop that follows it, and releases disagree on where and how often.
_IDLE = ("NOP", "NOT_TAKEN", "EXTENDED_ARG", "GET_ITER")
_GOTO = ("JUMP_FORWARD", "JUMP_BACKWARD", "JUMP_BACKWARD_NO_INTERRUPT")
_LAST = ("RETURN_VALUE", "RETURN_CONST", "RAISE_VARARGS", "RERAISE")
_STARS = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS


class _Step(NamedTuple):
    """An instruction, and the offsets that may follow it: the next, a jump's, a handler's."""

    action: tuple[str, Any] | None  # None if it only passes control on
    exits: list[int]
    nested: CodeType | None


def same_code(a: CodeType, b: CodeType) -> bool:
    if _header(a) != _header(b):
        return False
    left, right = _steps(a), _steps(b)
    pending, seen = [(0, 0)], set[tuple[int, int]]()
    while pending:
        i, j = pending.pop()
        if (pair := (_acting(left, i), _acting(right, j))) in seen:
            continue
        seen.add(pair)
        one, other = left[pair[0]], right[pair[1]]
        if one.action != other.action or len(one.exits) != len(other.exits):
            return False
        if one.nested and other.nested and not same_code(one.nested, other.nested):
            return False
        pending += zip(one.exits, other.exits, strict=True)
    return True


def codes_in(code: CodeType) -> Iterator[CodeType]:
    """`code` itself, and all that is nested in it at any depth."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from codes_in(constant)


def _header(code: CodeType) -> tuple[Any, ...]:
    counts = code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount
    names = code.co_names, code.co_varnames, code.co_cellvars, code.co_freevars
    return code.co_name, code.co_firstlineno, counts, code.co_flags & _STARS, names


def _steps(code: CodeType) -> dict[int, _Step]:
    bytecode: Any = dis.Bytecode(code)
    handlers = {at: e for e in bytecode.exception_entries for at in range(e.start, e.end, 2)}
    instructions = list(bytecode)
    steps, previous = dict[int, _Step](), 0
    for instruction, following in itertools.zip_longest(instructions, instructions[1:]):
        name, operand, nested = instruction.opname, instruction.arg, None
        exits = [following.offset] if following and name not in (*_LAST, *_GOTO) else []
        if instruction.opcode in dis.hasjrel:
            exits, operand = [*exits, instruction.argval], None
        elif instruction.opcode in dis.hasconst:
            constant = code.co_consts[operand]
            operand, nested = _spelt(constant), constant if type(constant) is CodeType else None
        elif name == "BUILD_STRING" and steps[previous].action == ("LOAD_CONST", "''"):
            # The first releases of 3.12 end a format such as f"{x:{width}}" with an empty part.
            steps[previous], operand = steps[previous]._replace(action=None), operand - 1
        if handler := handlers.get(instruction.offset):
            exits.append(handler.target)
        is_idle = name in (*_IDLE, *_GOTO) or (name, operand) == ("BUILD_STRING", 1)
        action = None if is_idle else (re.sub("_FORWARD|_BACKWARD", "", name), operand)
        steps[previous := instruction.offset] = _Step(action, exits, nested)
    return steps


def _acting(steps: dict[int, _Step], offset: int) -> int:
    """The first step from `offset` on that does something; or any, in a loop that does nothing."""
    passed = set()
    while steps[offset].action is None and offset not in passed:
        passed.add(offset)
        offset = steps[offset].exits[0]
    return offset


def _spelt(constant: Any) -> Any:
    """A form in which 1, 1.0 and True differ, as do the two zeros, and NaN equals itself."""
    if isinstance(constant, (tuple, frozenset)):
        return type(constant)(map(_spelt, constant))
    return CodeType if isinstance(constant, CodeType) else repr(constant)
