"""Takes a program, and returns its function with arithmetic that is off in the last digits.

Machine code reorders NumPy's sums, and has elementary functions of its own. Moving the arguments
does not show what that does to the numbers that follow from constants alone.
"""

import ast

import numpy as np

_SUMS = {"sum", "mean", "std", "norm", "trace", "cumsum", "det", "solve"}
# One factor for all, so that numbers which were computed alike stay equal.
_FACTOR = 1 + 4 * float(np.finfo(float).eps)


def rounded_otherwise(program):
    tree = ast.parse(str(program))
    ast.fix_missing_locations(_Nudging().visit(tree.body[-1]))
    exec(compile(tree, "<rounded otherwise>", "exec"), namespace := {"nudged": _nudged})
    return namespace["f"]


def _nudged(value):
    is_double = isinstance(value, float) or getattr(value, "dtype", None) == np.float64
    return value * _FACTOR if is_double else value


class _Nudging(ast.NodeTransformer):
    """Only new values are replaced, so every view stays one."""

    def visit_BinOp(self, node):
        return ast.Call(ast.Name("nudged", ast.Load()), [self.generic_visit(node)], [])

    def visit_Call(self, node):
        is_sum = getattr(node.func, "attr", None) in _SUMS
        return self.visit_BinOp(node) if is_sum else self.generic_visit(node)
