import re
import runpy
from pathlib import Path
from types import SimpleNamespace

import adcompiler as ad

PATH = Path(__file__).parents[2] / "examples/conductivity.py"
example = SimpleNamespace(**runpy.run_path(str(PATH)))


def test_gradient():
    truth, measured = example.measure(6)
    ad.check(example.misfit, 0.5 * truth, measured, argnums=0)


def test_the_field_is_recovered_and_drawn(tmp_path, capsys):
    example.main(tmp_path / "field.png", n=16, iterations=40)
    assert float(re.search(r"error (\S+)", capsys.readouterr().out)[1]) < 0.25  # it starts at 1
    assert (tmp_path / "field.png").read_bytes().startswith(b"\x89PNG")
