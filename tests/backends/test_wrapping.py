"""A long statement on several lines means what it did on one."""

import ast

import pytest

from adcompiler.backends.python.wrapping import WIDTH, wrapped

NAMES = ", ".join(f"value_{n}" for n in range(20))
SUM = " + ".join(f"value_{n} * -other[{n}, :]" for n in range(12))


@pytest.mark.parametrize(
    "line",
    [
        f"{NAMES} = tape.pop()",
        f"return x, ({NAMES})",
        f"tape.append(({NAMES}))",
        f"y[i, j] += {SUM}",
        f"y = f(g({SUM}), key={{'a, b': [{NAMES}]}}).T",
        f"if not ({SUM}) < 0 and any(x for x in ({NAMES}) if x):",
        f"for x in zip({NAMES}):",
        f"raise ValueError({'it has ) and = and, too ' * 9!r}, f'{{x}} {'word ' * 30}')",
    ],
)
def test_meaning_and_width(line):
    def meaning(lines):
        return ast.dump(ast.parse("\n".join(["def f():", *lines]) + " pass" * line.endswith(":")))

    lines = wrapped(f"    {line}")
    assert meaning(lines) == meaning([f"    {line}"])
    assert max(map(len, lines)) <= WIDTH
