"""Rules for SciPy. Each file loads when the SciPy module of its name has been imported."""
