import os
import sys

import nbclient
import nbformat
from examples.loading import EXAMPLES


def test_the_notebook_runs(tmp_path, monkeypatch):
    # The kernel is started as `python`, which must be this one.
    monkeypatch.setenv("PATH", os.path.dirname(sys.executable), prepend=os.pathsep)
    for name in ("IPYTHONDIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR"):
        monkeypatch.setenv(name, str(tmp_path))
    written = nbformat.read(EXAMPLES / "tour.ipynb", as_version=4)
    notebook = nbclient.execute(written, timeout=300, startup_timeout=300)
    _, source, rate, refusal = (cell.outputs[0] for cell in notebook.cells if "outputs" in cell)
    assert "misfit_pullback" in source.data["text/html"]
    assert rate.data["text/plain"] == "0.8"
    assert "return np.sum(np.frombuffer(v.tobytes()))" in refusal.text
