"""Kernels that are given as CUDA C, with CuPy's checks of their arguments."""

import numpy as np

from cupy import _language
from cupy._array import ndarray, unwrap, wrap
from cupy._memory import count, overlaps_itself, spoiled


def _parameters(text):
    """The name and dtype of each, and whether it is raw. Letters as types are left out."""
    words = [item.split() for item in text.split(",") if text]
    if any(item[:-2] not in ([], ["raw"]) or len(item[-2]) == 1 for item in words):
        raise NotImplementedError(f"the stand-in does not take the parameters {text!r}")
    return [(item[-1], np.dtype(item[-2]), len(item) == 3) for item in words]


def _coincide(x, out):
    """Whether each thread reads just the element that it writes."""
    return isinstance(x, np.ndarray) and x.__array_interface__ == out.__array_interface__


class ElementwiseKernel:
    def __init__(self, in_params, out_params, operation, name="kernel", *, preamble="", options=()):
        self.inputs, self.outputs = _parameters(in_params), _parameters(out_params)
        names = [name for name, _, _ in self.inputs + self.outputs]
        if "i" in names or len(set(names)) < len(names) or not name.isidentifier():
            raise ValueError(f"Invalid names in the kernel {name}: {names}")
        self.name, self.operation, self.preamble = name, operation, preamble

    def __call__(self, *args):
        nin, parameters = len(self.inputs), self.inputs + self.outputs
        if len(args) not in (nin, len(parameters)):
            raise TypeError(f"Wrong number of arguments for {self.name!r}")
        if not all(isinstance(out, ndarray) for out in args[nin:]):
            raise TypeError("Output arguments type must be cupy.ndarray")
        held, shapes = [unwrap(arg) for arg in args], []
        for arg, (name, dtype, is_raw) in zip(args, parameters, strict=False):
            if isinstance(arg, ndarray) and arg.dtype != dtype:
                raise TypeError(f"Type is mismatched. {name} {arg.dtype} {dtype}")
            if isinstance(arg, ndarray) and not is_raw:
                shapes.append(arg.shape)
        if not shapes:
            raise ValueError("Loop size is undecided.")
        shape = np.broadcast_shapes(*shapes)
        if any(out.shape != shape for out in args[nin:]):
            raise ValueError("Out shape is mismatched")
        outs = args[nin:] or [wrap(spoiled(np.empty(shape, d))) for _, d, _ in self.outputs]
        if 0 not in shape:
            self._launch(held[:nin], [unwrap(out) for out in outs], shape)
        return outs[0] if len(outs) == 1 else tuple(outs)

    def _launch(self, inputs, outputs, shape):
        # CuPy copies no operand of such a kernel, as it does those of a ufunc.
        for k, out in enumerate(outputs):
            pairs = zip(inputs, self.inputs, strict=True)
            others = [x for x, (_, _, is_raw) in pairs if is_raw or not _coincide(x, out)]
            others += outputs[:k]
            if overlaps_itself(out) or any(np.shares_memory(out, x) for x in others):
                raise RuntimeError("undefined on a GPU: threads race for the memory of an output")
        count("launches")
        variables = {}
        for x, (name, dtype, is_raw) in zip(
            inputs + outputs, self.inputs + self.outputs, strict=True
        ):
            if not isinstance(x, np.ndarray):
                variables[name] = dtype.type(x)
            elif is_raw:
                variables[name] = _language.Raw(x.ravel())
            else:
                variables[name] = np.broadcast_to(x, shape).ravel()
        variables["i"] = np.arange(outputs[0].size)
        constant = {"i", *(name for name, _, _ in self.inputs)}
        _language.run(self.preamble, self.operation, variables, constant)
        for out, (name, _, _) in zip(outputs, self.outputs, strict=True):
            out[...] = np.broadcast_to(variables[name], out.size).reshape(shape)
