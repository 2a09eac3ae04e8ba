from cupy import _names

_names.define(globals())
