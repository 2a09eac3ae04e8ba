"""Rewrite the list of functions at the end of rules.md: python docs/list_rules.py [FILE]

With FILE, the page is written there instead.
"""

import collections
import sys
import textwrap
from importlib.metadata import version
from pathlib import Path

from adcompiler.cli.catalogue import differentiable_names

MARK = "<!-- The rest of this page is written by docs/list_rules.py. -->"
# Methods of these are listed under the module that holds them.
MODULES = (
    "numpy.fft numpy.linalg numpy.ndarray numpy.random scipy.interpolate scipy.sparse scipy.stats"
    " cmath math operator"
)


def section_of(name: str) -> str:
    for module in (*MODULES.split(), "numpy"):
        if name.startswith(module + "."):
            return module
    return name.rpartition(".")[0] if name.startswith("scipy.") else "built-ins"


def versions() -> str:
    numpy, scipy = (version(name).rpartition(".")[0] for name in ("numpy", "scipy"))
    python = "{}.{}".format(*sys.version_info)
    return f"The names are those of Python {python}, NumPy {numpy} and SciPy {scipy}."


def updated(page: str) -> str:
    sections = collections.defaultdict(list)
    for name in differentiable_names():
        section = section_of(name)
        sections[section].append(name.removeprefix(section + "."))
    parts = [page.partition(MARK)[0] + MARK, versions()]
    for section, names in sorted(sections.items()):
        parts += [f"### {section}", textwrap.fill(", ".join(f"`{name}`" for name in names), 100)]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    path = Path(__file__).with_name("rules.md")
    Path(sys.argv[1] if sys.argv[1:] else path).write_text(updated(path.read_text()))
