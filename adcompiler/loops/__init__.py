"""The loop IR: lowering typed array code to it, and optimising a kernel's two passes as a pair."""
