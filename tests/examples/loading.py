"""Takes the name of an example, and returns its variables."""

import runpy
from pathlib import Path
from types import SimpleNamespace

EXAMPLES = Path(__file__).parents[2] / "examples"


def load(name, run_name=None):
    return SimpleNamespace(**runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name=run_name))
