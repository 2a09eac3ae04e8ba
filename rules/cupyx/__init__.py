"""CuPy's extensions. Those that have rules are in `cupyx.scipy`."""
