"""Takes docs/troubleshooting.md, and prints it with what each of its examples gives.

An example is a Python block, and perhaps a shell block that uses it, above a text block.
"""

import os
import re
import runpy
import shlex
import subprocess
import sys
import tempfile
import traceback
from pathlib import Path

import numpy as np

import adcompiler as ad
from adcompiler.locations import is_library

BLOCK = r"```{}\n((?:(?!```).)*)```\n"
EXAMPLE = re.compile(
    rf"{BLOCK.format('python')}\n(?:{BLOCK.format('sh')}\n)?{BLOCK.format('text')}", re.DOTALL
)


def described(error):
    """The message, under the user's frames if the exception is not one of ours."""
    frames = traceback.extract_tb(error.__traceback__)[1:]
    own = [frame for frame in frames if not is_library(frame.filename)]
    lines = [f"{type(error).__name__}: {error}", *getattr(error, "__notes__", ())]
    if len(own) > 1 and not isinstance(error, ad.ADError):
        entry = '  File "{0.filename}", line {0.lineno}, in {0.name}\n    {0.line}'
        lines[:0] = map(entry.format, own)
    return "".join(f"{line}\n" for line in lines)


def output_of(program, commands):
    Path("model.py").write_text(program, encoding="utf-8")
    if commands:
        alias = f'adcompiler() {{ {shlex.quote(sys.executable)} -m adcompiler "$@"; }}\n'
        return subprocess.check_output(alias + commands, shell=True, text=True)
    try:
        runpy.run_path(os.path.abspath("model.py"), {"np": np, "ad": ad}, "__main__")
    except Exception as error:
        shown = described(error).replace(os.getcwd() + os.sep, "")
        shown = re.sub(r"  called from troubleshooting.py.*\n", "", shown)
        return re.sub(r"(?<=happened at )(\S+):\d+", r"\1:…", shown)  # it moves with each release
    raise AssertionError(f"this example raises nothing:\n{program}")


def refreshed(example, folder):
    os.chdir(tempfile.mkdtemp(dir=folder))
    sys.path.insert(0, os.getcwd())
    start = example.start(3) - example.start()
    return f"{example[0][:start]}{output_of(example[1], example[2])}```\n"


if __name__ == "__main__":
    page = Path(sys.argv[1]).read_text(encoding="utf-8")
    with tempfile.TemporaryDirectory() as folder:
        print(EXAMPLE.sub(lambda example: refreshed(example, folder), page), end="")
