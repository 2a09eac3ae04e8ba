"""`python -m emulator (script.py | -m module | -c code) ...` runs Python on the mock device."""

import os
import runpy
import sys

from . import install

if len(sys.argv) < 2:
    sys.exit(__doc__)
install()
del sys.argv[0]
if sys.argv[0] == "-m":
    del sys.argv[0]
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
elif sys.argv[0] == "-c":
    exec(sys.argv.pop(1), {"__name__": "__main__"})
else:
    sys.path[0] = os.path.dirname(os.path.abspath(sys.argv[0]))
    runpy.run_path(sys.argv[0], run_name="__main__")
