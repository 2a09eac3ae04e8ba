"""Reads annotations and signatures, also where an annotation names what is not defined.

From Python 3.14 such annotations are allowed, and raise NameError only when they are read.
"""

from __future__ import annotations

import importlib
import inspect
from types import FunctionType, WrapperDescriptorType
from typing import Any

from adcompiler.runtime.descriptors import bound_to, lookup


def annotations_of(holder: Any) -> dict[str, Any]:
    try:
        return dict(getattr(holder, "__annotations__", {}))
    except NameError:
        library = importlib.import_module("annotationlib")
        return dict(library.get_annotations(holder, format=library.Format.FORWARDREF))


def signature_of(function: Any, **options: Any) -> inspect.Signature:
    call = lookup(type(function), "__call__")
    if call is not None and type(call) not in (FunctionType, WrapperDescriptorType):
        function = bound_to(function, call)  # early releases of `inspect` take it for a function
    try:
        return inspect.signature(function, **options)
    except NameError:
        options["annotation_format"] = importlib.import_module("annotationlib").Format.FORWARDREF
        return inspect.signature(function, **options)
