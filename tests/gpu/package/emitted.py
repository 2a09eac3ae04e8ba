"""Prints, as JSON, the source that is generated for the cases and rows on the stand-in."""

import contextlib
import functools
import importlib
import json
import sys
import warnings

import cases
import numpy as np
import rows
import table
from moving import to_device, to_host

import adcompiler as ad


def case_source(case):
    draw = case.draws()[0]
    case.plain(*to_device(draw.args()))
    return ad.source(case.function, *to_device(draw.args()))


def row_source(row, call):
    args = next(row.cases())[1]
    y = call(*rows._moved(args))
    weights = to_device(table._weights(to_host(y), np.random.default_rng(0)))
    return ad.source(table._as_users_function(call, len(args), weights), *rows._moved(args))


def makers():
    for stem in cases.FILES:
        yield from (functools.partial(case_source, case) for case in cases.load(stem, "cupy"))
    for name in rows.TABLES:
        bound = rows.Binding("cupy")
        for row in importlib.import_module(f"rows_{name}").ROWS:
            yield functools.partial(row_source, row, bound(row.call))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    sources = []
    for make in makers():
        # What does not run on the device emits nothing. The tests of cases and rows judge that.
        with contextlib.suppress(Exception), contextlib.redirect_stdout(sys.stderr):
            sources.append(str(make()))
    print(json.dumps(sources))
