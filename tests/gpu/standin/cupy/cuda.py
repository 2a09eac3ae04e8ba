"""The little of `cupy.cuda` that a program needs to wait for its one device."""

from cupy._memory import Device, Memory, MemoryPointer

__all__ = ["Device", "Memory", "MemoryPointer"]
