"""The little of `cupy.cuda` that a program needs to choose a stream, and wait for its device."""

from cupy._memory import Device, Memory, MemoryPointer, Stream, get_current_stream

__all__ = ["Device", "Memory", "MemoryPointer", "Stream", "get_current_stream"]
