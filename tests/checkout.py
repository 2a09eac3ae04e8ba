"""Makes a checkout that was never installed importable: python tests/checkout.py SCRIPT [ARG ...].

Only an installation maps the folder `rules` to `adcompiler.rules`. Importing this module does the
same, as a last resort, for a machine on which nothing can be installed.
"""

import importlib.util
import runpy
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
FOLDERS = {"adcompiler": ROOT / "adcompiler", "adcompiler.rules": ROOT / "rules"}


class Finder:
    @staticmethod
    def find_spec(name, path=None, target=None):
        if name in FOLDERS:
            return importlib.util.spec_from_file_location(name, FOLDERS[name] / "__init__.py")
        return None


sys.meta_path.append(Finder)

if __name__ == "__main__":
    del sys.argv[0]
    sys.path[0] = str(Path(sys.argv[0]).resolve().parent)
    runpy.run_path(sys.argv[0], run_name="__main__")
