"""The `adcompiler` command."""
