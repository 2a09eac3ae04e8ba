import re

from examples.loading import load

import adcompiler as ad

example = load("conductivity")


def test_gradient():
    truth, measured = example.measure(6)
    ad.check(example.misfit, 0.5 * truth, measured, argnums=0)


def test_the_field_is_recovered_and_drawn(tmp_path, capsys):
    example.main(tmp_path / "field.png", n=16, iterations=40)
    assert float(re.search(r"error (\S+)", capsys.readouterr().out)[1]) < 0.25  # it starts at 1
    assert (tmp_path / "field.png").read_bytes().startswith(b"\x89PNG")
