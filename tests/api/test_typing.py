"""What a type checker sees of the package, at its strictest."""

import os
import re
import subprocess
import sys
from pathlib import Path

import adcompiler as ad

USER = """\
from typing import assert_type

import adcompiler as ad


@ad.differentiable
def power(x: float, n: int = 2) -> float:
    return x**n


@ad.differentiable(argnums=1)
def product(x: float, y: float) -> float:
    return x * y


class Model:
    @ad.differentiable
    def loss(self, x: float) -> float:
        return x

    @ad.differentiable
    def by_position(self, x: float, /) -> float:
        return x

    @staticmethod
    @ad.differentiable
    def static(x: float) -> float:
        return x

    @classmethod
    @ad.differentiable
    def of_class(cls, x: float) -> float:
        return x


model = Model()
assert_type(power(1.0, n=3), float)
assert_type(power.value_and_grad(1.0)[0], float)
assert_type(product.pullback(1.0, 2.0)[0], float)
assert_type(model.loss(1.0), float)
Model.loss.grad(model, 1.0)
model.by_position(1.0)
model.static(1.0)
Model.of_class(1.0)
ad.grad(power, argnums=0)

power("1")  # wrong
power.grad(1.0, m=3)  # wrong
product(1.0)  # wrong
model.loss.grad(1.0, 2.0)  # wrong
Model.static("1")  # wrong
Model.of_class("1")  # wrong
ad.grad(power, argnums="0")  # wrong
ad.gradient  # wrong
"""


def test_mypy_accepts_the_right_calls_and_rejects_the_wrong_ones(tmp_path):
    text = USER + "".join(f"ad.{name}\n" for name in ad.__all__)
    (tmp_path / "user.py").write_text(text)
    done = subprocess.run(
        [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", "user.py"],
        cwd=tmp_path,
        env=os.environ | {"MYPYPATH": str(Path(ad.__file__).parents[1])},
        capture_output=True,
        text=True,
    )
    rejected = set(map(int, re.findall(r"^user\.py:(\d+): error", done.stdout, re.MULTILINE)))
    wrong = {number for number, line in enumerate(text.splitlines(), 1) if "# wrong" in line}
    assert rejected == wrong, done.stdout + done.stderr
