"""The loop IR as machine code. Only `machine` imports llvmlite, and only when it is needed."""
