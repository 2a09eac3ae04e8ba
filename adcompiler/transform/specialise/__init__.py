"""Partial evaluation: untyped IR and arguments in, typed IR and its guards out."""
