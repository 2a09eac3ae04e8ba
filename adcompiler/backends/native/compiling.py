"""Has Numba compile a kernel, without the work that generated code does not need."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Callable, Iterator
from typing import Any

import numba
import numpy as np
from numba.core import compiler, types

_ARITHMETIC = (
    operator.add, operator.sub, operator.mul, operator.truediv, operator.neg, operator.iadd,
    operator.isub, operator.eq, operator.lt, operator.gt, operator.getitem, operator.setitem,
)  # fmt: skip
_SIMPLE = (types.Number, types.CPointer)
_SIGNATURES: dict[Any, Any] = {}


class _Compiler(compiler.Compiler):
    def define_pipelines(self) -> Any:
        self.state.flags.enable_ssa = False  # each variable of a kernel has one type
        return super().define_pipelines()

    def compile_extra(self, function: Any) -> Any:
        with _remembering_signatures(self.state.typingctx):
            return super().compile_extra(function)


@contextlib.contextmanager
def _remembering_signatures(context: Any) -> Iterator[None]:
    """Numba searches all the forms of an operator at each use, which is a third of its time.

    Its compiler holds a lock, so no other compilation sees this.
    """

    def remembering(function: Any) -> Callable[..., Any]:
        search = function.get_call_type

        def get_call_type(typing: Any, args: Any, keywords: Any) -> Any:
            if keywords or not all(isinstance(arg, _SIMPLE) for arg in args):
                return search(typing, args, keywords)
            if (key := (function, *args)) not in _SIGNATURES:
                _SIGNATURES[key] = search(typing, args, keywords)
            return _SIGNATURES[key]

        return get_call_type

    functions = {context.resolve_value_type(function) for function in _ARITHMETIC}
    for function in functions:
        function.get_call_type = remembering(function)
    try:
        yield
    finally:
        for function in functions:
            del function.get_call_type


def kernel(function: Callable[..., Any]) -> Any:
    """Sums may be reassociated and products contracted; infinities and NaN keep their meaning."""
    return numba.njit(
        function,
        nogil=True,
        error_model="numpy",
        fastmath={"reassoc", "contract"},
        no_rewrites=True,
        no_cfunc_wrapper=True,
        pipeline_class=_Compiler,
    )


def compiled(function: Any, dtypes: list[str], cached: bool) -> Any:
    """The machine code of a kernel for parameters of `dtypes`, kept on disk if it is `cached`."""
    signature = tuple(numba.from_dtype(np.dtype(name)) for name in dtypes)
    if cached:
        try:
            function.enable_caching()
            return function.compile(signature)
        except numba.core.errors.NumbaError:
            raise
        except Exception:
            # Numba's files are damaged or cannot be written. They are made again next time.
            with contextlib.suppress(Exception):
                function._cache.flush()
    return kernel(function.py_func).compile(signature)
