"""Runs the passes in order, and keeps what they made."""
