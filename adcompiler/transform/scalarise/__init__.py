"""Turns typed array code into scalar loops over flat Buffers."""
