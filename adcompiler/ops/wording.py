"""Texts in machine code. Each is a word that its characters decide, so it compares as they do."""

from __future__ import annotations

import hashlib
import operator
from typing import Any

from adcompiler.ir.nodes import Call, Const
from adcompiler.ir.types import TEXT


def word_for(text: str) -> int:
    """Two texts share one with a chance of 2 ** -62. It is negative, and so is no address."""
    digest = hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=8).digest()
    return -1 - (int.from_bytes(digest) >> 2)


def literal_in(op: Call) -> str | None:
    """The text, if a call only makes a handle of a constant one."""
    is_handle = op.function is str and len(op.args) == 1 and _is_literal(op.args[0])
    return op.args[0].value if is_handle else None  # type: ignore[union-attr]


def compares_texts(op: Call) -> bool:
    are_texts = all(arg.type == TEXT or _is_literal(arg) for arg in op.args)
    return op.function in (operator.eq, operator.ne) and are_texts


def _is_literal(operand: Any) -> bool:
    return isinstance(operand, Const) and type(operand.value) is str
