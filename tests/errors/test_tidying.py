"""What `tidied` hides, what it keeps, and what it calls a fault."""

import traceback

import numpy as np
import pytest

import adcompiler as ad
from adcompiler.frontend.statements import Statements
from adcompiler.locations import is_ours
from adcompiler.tape.core import Tape
from adcompiler.tracebacks import tidied


def raised_by(function, *args):
    with pytest.raises(BaseException) as caught:
        ad.grad(function)(*args)
    return tidied(caught.value)


def frames_of(error):
    return traceback.extract_tb(error.__traceback__)


def lookup(table):
    try:
        return table["rate"]
    except KeyError:
        return int("fast")


def test_the_traceback_and_its_context_are_those_of_the_plain_call():
    def f(x):
        sorted(set())
        return x * lookup({})

    with pytest.raises(ValueError) as plain:
        f(1.0)
    error = raised_by(f, 1.0)
    assert type(error) is ValueError and not hasattr(error, "__notes__")
    assert frames_of(error)[1:] == frames_of(plain.value)[1:]
    assert frames_of(error.__context__) == frames_of(plain.value.__context__)


def test_all_frames_can_be_kept(monkeypatch):
    monkeypatch.setenv("ADCOMPILER_TRACEBACK", "full")
    error = raised_by(lambda x: sorted(x)[5], np.ones(2))
    assert type(error) is IndexError
    assert any(is_ours(frame.filename) for frame in frames_of(error))


@pytest.mark.parametrize(
    ("owner", "name"), [(Statements, "augment"), (Tape, "watched")], ids=["pass", "runtime"]
)
def test_a_fault_says_that_it_is_ours_and_keeps_its_frames(monkeypatch, owner, name):
    def f(x):
        x += 1
        return sorted([x], key=id)[0]

    monkeypatch.setattr("adcompiler.driver.fallback.Fault.strict", False)
    monkeypatch.delattr(owner, name)
    ad.clear_cache()
    error = tidied(raised_by(f, 1.0))
    [note] = error.__notes__
    assert type(error) is AttributeError and "fault in adcompiler" in note
    assert is_ours(frames_of(error)[-1].filename)


def test_an_attribute_that_the_user_misspells_is_no_fault():
    error = raised_by(lambda x: sorted([x])[0].summ(), np.ones(2))
    assert type(error) is AttributeError and not hasattr(error, "__notes__")
