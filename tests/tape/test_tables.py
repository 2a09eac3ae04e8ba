"""pandas and xarray, as data and around differentiated values."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import adcompiler as ad

X = np.array([0.6, 1.7, 0.9, 1.3, 2.2, 0.4])
DAYS = pd.date_range("2020-01-01", periods=6)
DATA = pd.DataFrame(
    {"u": [1.0, 4, 2, 8, 5, 7], "n": [3, 1, 4, 1, 5, 9], "key": list("abacbb"), "day": DAYS}
)
GAPS = np.array([1, np.nan, 1, 1, np.nan, 1])


def series(x):
    return pd.Series(x, DAYS)


def frame(x):
    return DATA.assign(x=x, y=x[::-1] ** 2)


def updated(x):
    table = DATA.copy()
    table["x"] = x
    table.loc[table.n > 3, "u"] = x[0]
    table.at[1, "x"] = x[2] ** 2
    table["x"] *= table["u"]
    return table[["x", "u"]]


def relabelled(x):
    column = series(x)
    column.index = x**2
    return column * column.index


def enlarged(x):
    table = pd.DataFrame({"a": x, "b": x * GAPS})
    table.fillna(x[0], inplace=True)
    column = table["b"].copy()
    column[9] = x[1]
    return column


ESSENTIAL = {
    "as data": lambda x: ((x[0] * DATA["u"] + x[1] - DATA.n) ** 2).mean(),
    "alignment": lambda x: pd.Series(x[:3], list("abc")) * pd.Series(x[3:], list("dca")),
    "ufuncs": lambda x: np.exp(series(x)) + np.maximum(series(x), 1.0),
    "lags": lambda x: series(x).shift(1) * series(x).diff() + series(x).cumsum(),
    "rolling": lambda x: series(x * GAPS).rolling(3, min_periods=2).mean(),
    "groups": lambda x: frame(x).groupby("key")["x"].sum(),
}
OTHERS = {
    "frame arithmetic": lambda x: DATA[["u", "n"]] * x[:2] / (1 + frame(x)[["u"]]),
    "matrix product": lambda x: DATA[["u", "n"]] @ x[:2],
    "fill value": lambda x: pd.Series(x[:4]).add(pd.Series(x[4:], [3, 9]), fill_value=0),
    "from numbers": lambda x: pd.Series([x[0], 2.0, x[1] * x[2]]),
    "from a dict": lambda x: pd.Series({"a": x[0], "b": float(x[1]), "c": 3}),
    "from records": lambda x: pd.DataFrame([{"a": v, "b": v * v} for v in x]),
    "from rows": lambda x: pd.DataFrame([[v, v * v] for v in x], columns=["a", "b"]),
    "from a scalar": lambda x: pd.Series(x[0], DAYS) * DATA.assign(c=x[1]).c.to_numpy(),
    "writes": updated,
    "enlarging": enlarged,
    "summary": lambda x: series(x).describe() * series(x).nlargest(2).prod(),
    "labels": relabelled,
    "selection": lambda x: frame(x).loc[DATA.n > 1, ["y", "x"]].iloc[::-1],
    "a row": lambda x: frame(x).iloc[2]["x"] * frame(x).at[3, "y"],
    "rows": lambda x: [row.x * row.u for row in frame(x).itertuples()],
    "rows as series": lambda x: [row["x"] * row["u"] for _, row in frame(x).iterrows()],
    "reindex": lambda x: frame(x)[["x", "y"]].reindex([4, 9, 0], columns=["y", "z"]),
    "sorting": lambda x: frame(x).sort_values("x").y,
    "reductions": lambda x: series(x * GAPS).agg(["sum", "mean", "std", "prod", "max", "median"]),
    "along rows": lambda x: frame(x)[["x", "y", "u"]].std(axis=1),
    "quantile": lambda x: series(x).quantile(0.3),
    "numpy's reductions": lambda x: np.sum(series(x)) * np.mean(series(x) ** 2),
    "scans": lambda x: series(x).cumprod() + series(x).cummax() + series(x).pct_change(),
    "differences": lambda x: frame(x)[["x", "y"]].diff(-2),
    "filling": lambda x: series(x * GAPS).ffill() * series(x * GAPS).fillna(x[1]),
    "interpolation": lambda x: series(x * GAPS).interpolate().dropna(),
    "choices": lambda x: series(x).where(series(x) > 1, x[0]).clip(upper=2).abs(),
    "apply": lambda x: series(x).apply(lambda v: v**3) + series(x).map(np.sin),
    "apply to rows": lambda x: frame(x).apply(lambda row: row.x * row.u, axis=1),
    "concat": lambda x: pd.concat([series(x), series(x**2)], axis=1),
    "merge": lambda x: frame(x).merge(pd.DataFrame({"key": ["b", "a"], "w": x[:2]})).eval("x * w"),
    "pivot": lambda x: frame(x).pivot(index="day", columns="key", values="x"),
    "correlation": lambda x: frame(x * GAPS)[["x", "y", "u"]].corr(),
    "covariance": lambda x: series(x).cov(series(x**2)) + series(x).corr(series(x**3)),
    "rolling sum": lambda x: series(x).rolling("2D").sum() + series(x).expanding().sum(),
    "rolling spread": lambda x: frame(x)[["x", "y"]].rolling(3, center=True).std(),
    "rolling ranks": lambda x: series(x).rolling(3).max() + series(x).rolling(4).quantile(0.3),
    "rolling apply": lambda x: series(x).rolling(2).apply(np.prod, raw=True),
    "ewm": lambda x: series(x * GAPS).ewm(span=3).mean() + series(x).ewm(2, adjust=False).mean(),
    "ewm in its span": lambda x: DATA.u.ewm(span=2 + x[0]).mean(),
    "group means": lambda x: frame(x).groupby("key")[["x", "y"]].mean(),
    "group statistics": lambda x: frame(x).groupby("key").x.agg(["var", "max", "last", "prod"]),
    "group transforms": lambda x: frame(x).groupby("key").x.transform("mean") * x,
    "group scans": lambda x: frame(x).groupby("key").x.cumsum() * frame(x).groupby("key").y.shift(),
    "group apply": lambda x: frame(x).groupby("key").x.apply(lambda g: (g**2).sum()),
    "resample": lambda x: series(x).resample("2D").mean(),
}


def check(compute):
    def loss(x):
        found = np.ravel(np.asarray(compute(x), float))
        return np.nansum(found**2 * np.arange(1, found.size + 1))

    steps = 1e-6 * np.eye(len(X))
    wanted = [(loss(X + step) - loss(X - step)) / 2e-6 for step in steps]
    value, gradient = ad.value_and_grad(loss)(X)
    assert value == loss(X)
    assert np.any(wanted)
    assert_allclose(gradient, wanted, 1e-6, 1e-7 * abs(value))
    return loss, gradient


@pytest.mark.parametrize("name", ESSENTIAL)
def test_pandas(name):
    loss, gradient = check(ESSENTIAL[name])
    assert_allclose(ad.jvp(loss, (X,), (X,))[1], gradient @ X)


@pytest.mark.slow
@pytest.mark.parametrize("name", OTHERS)
def test_more_of_pandas(name):
    check(OTHERS[name])


@pytest.mark.slow
def test_second_derivatives_through_pandas():
    ad.check(
        lambda x: (ESSENTIAL["groups"](x) * series(x).rolling(2).mean().sum()).std(), X, order=2
    )


def test_typed_loop_does_not_take_such_a_table_for_a_constant():
    def f(x, is_active):
        column, total = pd.Series(x if is_active else X), 0.0
        for _ in range(20):
            total += column.sum() * x[0]
        return total

    for is_active in (False, True):
        assert_allclose(ad.grad(f)(X, is_active), 20 * (X.sum() * np.eye(6)[0] + is_active * X[0]))


def test_table_as_a_result():
    def residuals(p):
        return p[0] * DATA["u"] - p[1] ** 2

    p = np.array([2.0, 3.0])
    wanted = np.stack([DATA.u, np.full(6, -6.0)], axis=1)
    y, back = ad.pullback(residuals, p)
    pd.testing.assert_series_equal(y, residuals(p))
    assert_allclose(back(y)[0], y @ wanted)
    assert_allclose(ad.jacobian(residuals)(p), wanted)
    moved = ad.jvp(residuals, (p,), (np.ones(2),))[1]
    pd.testing.assert_series_equal(moved, DATA.u - 6)


def test_kernel_without_a_rule_is_refused():
    with pytest.raises(ad.MissingRuleError, match="roll_skew") as caught:
        ad.grad(lambda x: series(x).rolling(4).skew().sum())(X)
    assert caught.value.filename == __file__


@pytest.mark.slow
@pytest.mark.parametrize(
    "convert",
    [
        lambda x: pd.to_timedelta(x, "s").total_seconds(),
        lambda x: pd.Series(x).astype(str).astype(float),
        lambda x: pd.Series(x).map("{:.9f}".format).astype(float),
        lambda x: pd.DataFrame({"a": np.r_[x, x]}).merge(pd.DataFrame({"a": x[::-1]})).a,
    ],
)
def test_numbers_kept_in_another_form_are_refused(convert):
    with pytest.raises(ad.ADError):
        ad.grad(lambda x: np.sum(np.asarray(convert(x))))(X)


def field(x):
    import xarray as xr

    return xr.DataArray(x.reshape(3, 2), {"t": [0.0, 1.0, 3.0], "s": ["a", "b"]}, ("t", "s"))


XARRAY = {
    "as data": lambda x: (x[0] * field(X) + x[1]).mean("t"),
    "alignment": lambda x: np.exp(field(x)) * field(x).sel(t=[3.0, 0.0]).isel(s=0),
    "reductions": lambda x: field(x).std("t") + field(x).weighted(field(X)).mean("t"),
    "lags": lambda x: field(x).shift(t=1) + field(x).diff("t") * field(x).cumsum("t"),
    "rolling": lambda x: field(x).rolling(t=2).mean(),
    "groups": lambda x: field(x).assign_coords(k=("t", [1, 2, 1])).groupby("k").sum(),
    "calculus": lambda x: field(x).integrate("t") + field(x).differentiate("t").interp(t=0.4),
    "dataset": lambda x: (field(x).to_dataset("s") ** 2).where(field(x).t > 0).sum().to_array(),
    "to pandas": lambda x: field(x).to_pandas().sum(),
}


@pytest.mark.parametrize("name", XARRAY)
def test_xarray(name):
    pytest.importorskip("xarray")
    check(XARRAY[name])


def test_scalar_of_xarray_as_a_result():
    pytest.importorskip("xarray")
    assert_allclose(ad.grad(lambda x: (field(x) ** 2).sum())(X), 2 * X)
