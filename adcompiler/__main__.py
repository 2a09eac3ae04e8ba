"""`python -m adcompiler`."""

import sys

from adcompiler.cli.commands import main

if __name__ == "__main__":
    sys.exit(main())
