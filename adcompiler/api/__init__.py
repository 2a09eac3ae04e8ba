"""The public calls: thin, over the compiler's entry points."""
