"""Chooses a path and a tier for each call, caches the code, and runs it."""
