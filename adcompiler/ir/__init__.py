"""Structured SSA: nodes, types, a builder, a printer and a verifier."""
