"""The Python blocks of docs/gpu.md run, in order, as one program."""

import runpy

from library import cupy
from test_docs import ON_CUPY, program_of


def test_blocks_run(tmp_path):
    path = tmp_path / "gpu_page.py"
    path.write_text(program_of(ON_CUPY), encoding="utf-8")
    assert runpy.run_path(str(path))["cp"] is cupy
