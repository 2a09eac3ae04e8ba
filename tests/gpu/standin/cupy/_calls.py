"""One call of a function: check its arguments as CuPy would, run NumPy's, and wrap the result."""

import importlib

import numpy as np

from cupy import _habits as habits
from cupy._array import SCALARS, ndarray, upload, wrap
from cupy._memory import count
from cupy._refusals import refuse
from cupy._results import DIFFERENT, same


class Routine:
    def __init__(self, module, name, parameters, uploads):
        self.module, self.name, self.parameters = module, name, parameters
        self.key = name if module in ("numpy", "ndarray") else f"{module.split('.')[1]}.{name}"
        self.first = next(iter(parameters))
        self.kinds = {p: habits.kind_of(self.key, p, p == self.first, uploads) for p in parameters}

    def numpys(self):
        if self.module == "ndarray":
            return getattr(np.ndarray, self.name) if self.name != "ptp" else np.ptp
        return getattr(importlib.import_module(self.module), self.name)

    def __call__(self, given):
        first = given[self.first]
        if self.key in habits.CALL_A_METHOD and isinstance(first, (np.ndarray, np.generic)):
            if any(isinstance(value, ndarray) for value in given.values()):
                raise TypeError(f"the method {self.name} of NumPy's array does not take CuPy's")
            args, kwargs = self.arranged(given)
            return self.numpys()(*args, **kwargs)
        refuse(self.key, self.module == "ndarray", given)
        sources = []
        held = {p: self.held(value, p, sources) for p, value in given.items()}
        count("syncs", habits.syncs(self.key, given))
        args, kwargs = self.arranged(held)
        function = self.numpys()
        with np.errstate(all="ignore"):
            result = DIFFERENT.get(self.key, same)(function, *args, **kwargs)
        if self.key in habits.HOST_RESULTS:
            return result
        result = self.wrapped(result, sources)
        if self.key == "lib.as_strided" or self.key == "lib.sliding_window_view":
            result.base = None
        return result

    def arranged(self, values):
        """Required arguments go by position, and others by name if they are not the default."""
        args, kwargs = [], {}
        for name, p in self.parameters.items():
            if p.kind is p.VAR_POSITIONAL:
                args += values[name]
            elif p.kind is p.VAR_KEYWORD:
                kwargs |= values[name]
            elif p.default is p.empty:
                args.append(values[name])
            elif values[name] is not p.default:
                kwargs[name] = values[name]
        return args, kwargs

    def held(self, value, parameter, sources):
        p, kind = self.parameters[parameter], self.kinds[parameter]
        if value is p.default:
            return value
        if p.kind is p.VAR_KEYWORD:
            return {k: _held(v, "setting", sources, self, k) for k, v in value.items()}
        if p.kind is p.VAR_POSITIONAL or kind.endswith("s"):
            if isinstance(value, ndarray):
                return _held(value, "array", sources, self, parameter)
            each = kind.removesuffix("s")
            return [_held(item, each, sources, self, parameter) for item in value]
        return _held(value, kind, sources, self, parameter)

    def wrapped(self, result, sources):
        if isinstance(result, (tuple, list)):
            parts = [self.wrapped(part, sources) for part in result]
            if self.key.startswith("unique_"):
                return result._make(parts)
            return tuple(parts) if isinstance(result, tuple) else parts
        if result is None:
            count("launches")
        if not isinstance(result, (np.ndarray, *SCALARS)):
            return result
        for source in sources:
            if result is source._array and self.key not in habits.ALWAYS_VIEWS:
                return source
        if self.key not in habits.KEEP_LAYOUT and np.ndim(result) > 1 and result.base is None:
            result = np.ascontiguousarray(result)
        made = wrap(result, sources)
        needs_none = "empty" in self.key or (self.key in habits.CONVERSIONS and not sources)
        count("launches", made.base is None and made.size > 0 and not needs_none)
        return made


def _held(value, kind, sources, routine, parameter):
    """What NumPy gets for one argument. `_habits.kind_of` explains the kinds."""
    if isinstance(value, ndarray) and kind != "host":
        sources.append(value)
        return value._array
    if kind == "upload" or (kind == "index" and not np.isscalar(value)):
        return value if isinstance(value, (slice, str)) else upload(value)
    if kind in ("host", "setting", "index"):
        if isinstance(value, (list, tuple)):
            return type(value)(_held(v, kind, sources, routine, parameter) for v in value)
        if callable(value) and not isinstance(value, type):
            return lambda *args, **kwargs: _called_back(value, args, kwargs, sources)
        if not isinstance(value, ndarray):
            return value
    elif kind == "operand" and (isinstance(value, (str, *SCALARS)) or value is None):
        return value
    raise TypeError(f"{routine.name}: unsupported type {type(value)} for {parameter!r}")


def _called_back(function, args, kwargs, sources):
    def wrapped(x):
        return wrap(x, sources) if isinstance(x, np.ndarray) else x

    result = function(*map(wrapped, args), **{name: wrapped(x) for name, x in kwargs.items()})
    return result._array if isinstance(result, ndarray) else result
