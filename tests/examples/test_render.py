import numpy as np
from examples.loading import EXAMPLES, load


def test_the_spots_are_recovered_and_drawn(tmp_path, monkeypatch, capsys):
    monkeypatch.syspath_prepend(EXAMPLES)
    monkeypatch.chdir(tmp_path)
    example = load("render", run_name="__main__")
    assert capsys.readouterr().out.count("misfit") > 5
    assert (tmp_path / "render.png").read_bytes().startswith(b"\x89PNG")
    np.testing.assert_allclose(example.fit(example.photograph()), example.TRUE, atol=0.3)
