"""Prints IR as the Python that users read."""
