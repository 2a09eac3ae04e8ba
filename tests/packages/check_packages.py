"""Losses through unmodified packages. `make test-packages` installs those, and runs this."""

from pathlib import Path

import pytest
from run import judge, load

import adcompiler as ad


def cases():
    for name in ("sample", "others"):
        try:
            found = load(Path(__file__).with_name(f"{name}.py"))
        except ModuleNotFoundError as error:
            yield pytest.param(None, id=name, marks=pytest.mark.skip(reason=str(error)))
        else:
            yield from (pytest.param(case, id=case.function.__name__) for case in found)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("case", [*cases()])
def test_loss(case):
    assert judge(case, ad.value_and_grad, ad.ADError) == ("right", "")
