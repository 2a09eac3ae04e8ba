"""From a function's code object to its source, and from there to untyped IR."""
