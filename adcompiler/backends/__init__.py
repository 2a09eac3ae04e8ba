"""Each back end prints an IR, and knows no derivative."""
