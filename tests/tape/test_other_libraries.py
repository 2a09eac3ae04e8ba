"""Tables, and arrays that are not NumPy's, in a differentiated argument."""

import array
import io
import operator
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import adcompiler as ad

RATES = pd.Series([1.0, 2.0], index=["a", "b"], name="rates")
TABLE = pd.DataFrame(
    {"z": [1.0, 2.0], "count": [3, 4], "w": np.float32([5, 6]), "name": ["p", None]}, index=[7, 7]
)


@pytest.mark.parametrize(
    "numbers",
    [
        lambda s: s.to_numpy(),
        lambda s: s.values,
        np.asarray,
        lambda s: np.array(s, float),
        lambda s: np.array([s["a"], s.b]),
        lambda s: np.array([s.iloc[0], s.loc["b"]]),
        lambda s: s[["b", "a"]].to_numpy(copy=True)[::-1],
        lambda s: s[s > 0].values,
        lambda s: np.array(list(s)),
        lambda s: np.array([value for _, value in s.items()]),
        lambda s: (lambda a, b: np.array([a, b]))(**s),
        lambda s: s.to_numpy() if isinstance(s, pd.Series) and "a" in s else np.zeros(len(s)),
    ],
)
def test_numbers_of_a_series(numbers):
    def f(p):
        return np.sum(numbers(p["rates"]) ** 3) * p["scale"]

    params = {"rates": RATES, "scale": 2.0}
    value, found = ad.value_and_grad(f)(params)
    assert (value, found["scale"]) == (f(params), 9)
    pd.testing.assert_series_equal(found["rates"], 6 * RATES**2)


def cubes(s):
    return np.sum(np.asarray(s) ** 3)


def test_all_derivatives_of_a_series_agree():
    same, v = pd.testing.assert_series_equal, RATES * [1, -2]
    same(ad.jacobian(cubes)(RATES), 3 * RATES**2)
    same(ad.pullback(cubes, RATES)[1](1.0)[0], 3 * RATES**2)
    same(ad.hvp(cubes)(RATES, v), 6 * RATES * v)
    same(ad.jvp(ad.grad(cubes), (RATES,), (v,))[1], 6 * RATES * v)
    same(ad.grad(lambda s: ad.grad(cubes)(s)["b"])(RATES), RATES * [0, 6])
    same(ad.tree_map(operator.sub, RATES, ad.grad(cubes)(RATES)), RATES - 3 * RATES**2)
    same(ad.grad(cubes)(RATES.astype(int)), 3 * RATES**2)
    assert ad.jvp(cubes, (RATES,), (v,))[1] == ad.jvp(cubes, (RATES,), (v.values,))[1] == -45
    assert ad.hessian(cubes)(RATES).tolist() == [[6, 0], [0, 12]]
    vector, unflatten = ad.flatten(RATES)
    same(pickle.loads(pickle.dumps(unflatten))(2 * vector), 2 * RATES)
    assert ad.grad(lambda x: cubes(unflatten(x)))(vector).tolist() == [3, 12]
    ad.check(cubes, RATES, order=2)
    with pytest.raises(ValueError, match="labels"):
        ad.jvp(cubes, (RATES,), (v[::-1],))


def test_series_that_is_handed_back():
    (_, aux), _ = ad.value_and_grad(lambda s: (cubes(s), [s]), has_aux=True)(RATES)
    y, back = ad.pullback(lambda s: s[["b"]], RATES)
    assert type(aux[0]) is type(y) is pd.Series
    assert back(y)[0].tolist() == [0, 2]


def test_columns_of_a_table():
    def f(table):
        near = table[table.z < 1.5]
        return np.sum(near["z"].values ** 2) + np.sum(table[["count", "w"]].to_numpy() ** 2)

    value, found = ad.value_and_grad(f)(TABLE)
    wanted = TABLE.assign(z=[2.0, 0.0], count=None, w=2 * TABLE.w, name=None)
    assert value == f(TABLE)
    pd.testing.assert_frame_equal(found, wanted)
    stepped = ad.tree_map(operator.sub, TABLE, found)
    pd.testing.assert_frame_equal(stepped, TABLE.assign(z=[-1.0, 2.0], w=-TABLE.w))
    assert ad.flatten(found)[0].tolist() == [2, 10, 0, 12]


@pytest.mark.parametrize(
    "f",
    [
        lambda t: (2 * t.z).iloc[0],
        lambda t: (np.ones(2) * t.z).iloc[0],
        lambda t: t.z.sum(),
        lambda t: np.sum(t.z),
        lambda t: np.exp(t.z).iloc[0],
        lambda t: t[["z", "count"]].iloc[0].iloc[0],
        lambda t: t.iloc[0]["z"],
        lambda t: t.to_numpy()[0, 0],
        lambda t: t.loc[lambda d: d.z > 1.5, "z"].iloc[0],
        lambda t: pd.concat([t.z]).iloc[0],
        lambda t: (TABLE.z * t.z).iloc[0],
    ],
)
def test_the_rest_of_pandas_is_followed(f):
    moved = TABLE.assign(z=TABLE.z + np.array([1e-7, 2e-7]))
    value, found = ad.value_and_grad(f)(TABLE)
    assert value == f(TABLE)
    assert found.z @ [1e-7, 2e-7] == pytest.approx(f(moved) - value, rel=1e-6)


@pytest.mark.parametrize(
    "f",
    [
        lambda t: (operator.setitem(t, "z", 1.0), 1.0)[1],
        lambda t: (t.fillna(0, inplace=True), 1.0)[1],
        lambda t: t.pop("z").sum(),
    ],
)
def test_change_to_a_differentiated_table_is_refused(f):
    with pytest.raises(ad.MutationError) as caught:
        ad.grad(f)(TABLE)
    assert caught.value.filename == __file__


def test_table_as_a_constant():
    def f(table):
        with ad.ignore_derivatives():
            mean = table["z"].mean()
        return (mean + np.sum(ad.stop_gradient(table).w * 2)) * table.z.iloc[0] * len(str(table))

    assert ad.grad(f)(TABLE).z.tolist() == [23.5 * len(str(TABLE)), 0]


def test_labels_that_hold_no_float():
    params = {"w": 1.0, "names": pd.Series(["a"]), "counts": pd.Series([3])}
    found = ad.grad(lambda p: p["w"] * p["counts"].sum())(params)
    assert found == {"w": 3, "names": None, "counts": None}


def test_array_of_the_standard_library():
    def f(p):
        return p[0][0] * sum(p[0]) + np.dot(p[0], [1, 2]) + cubes(p[0][1:])

    params = [array.array("d", [1, 2])]
    found = ad.grad(f)(params)
    assert found[0].tolist() == [5, 15]
    assert ad.tree_map(operator.sub, params, found) == [array.array("d", [-4, -13])]
    with pytest.raises(ad.UnsupportedError, match="arithmetic"):
        ad.grad(lambda a: sum(a * 2))(params[0])
    with pytest.raises(ad.MutationError, match="as a copy"):
        ad.grad(lambda a: np.negative(np.asarray(a), out=np.asarray(a))[0])(params[0])


class Tensor(io.BytesIO):
    """A compiled array that wraps NumPy's results, and whose methods differ, as PyTorch's does."""

    def __array__(self, dtype=None, copy=None):
        return self.numpy()

    def __array_wrap__(self, result, *context):
        return Tensor(result.tobytes())

    def numpy(self):
        return np.frombuffer(self.getvalue())

    def std(self):
        return self.numpy().std(ddof=1)


def test_array_with_methods_of_its_own():
    tensor = Tensor(np.array([1.0, 2.0]).tobytes())
    assert ad.grad(lambda t: cubes(t) + t.numpy()[0])(tensor).tolist() == [4, 12]
    for refused in lambda t: t.std(), lambda t: np.exp(t).std():
        with pytest.raises(ad.UnsupportedError, match="on a differentiated Tensor"):
            ad.grad(refused)(tensor)


def test_array_of_jax():
    jnp = pytest.importorskip("jax.numpy")

    def f(w):
        hidden = kept = 2 * w
        hidden += 1
        return np.sum(np.sin(w)) + (hidden @ kept) + w.sum() * w[0]

    w = jnp.array([1.0, 2.0])
    found = ad.grad(f)(w)
    assert (type(found), found.dtype) == (np.ndarray, np.float32)
    assert_allclose(found, np.cos([1, 2]) + np.add([10, 18], [4, 1]), 1e-6)
    assert type(ad.tree_map(operator.sub, w, found)) is type(w)
    for refused in jnp.sum, lambda w: jnp.dot(w, w), lambda w: w.at[0].set(1.0).sum():
        with pytest.raises(ad.ADError):
            ad.grad(refused)(w)


def test_objects_of_xarray():
    xr = pytest.importorskip("xarray")
    field = xr.DataArray([[1.0, 2.0]], {"x": [0.5, 1.5]}, ("t", "x"), "field")
    data = xr.Dataset({"field": field, "gain": 3.0, "kind": ("x", [1, 2])})

    def f(data):
        picked = data.field.sel(x=1.5).values[0] * data["x"].values[0]
        return cubes(data["field"]) * float(data.gain) + picked

    found = ad.grad(f)(data)
    xr.testing.assert_identical(ad.grad(cubes)(field), 3 * field**2)
    xr.testing.assert_identical(found.field, 9 * field**2 + [0, 0.5])
    assert ad.tree_map(operator.sub, data, found).gain == 3 - 9
    ad.check(f, data)
    xr.testing.assert_identical(ad.grad(lambda a: (a**2).mean())(field), field)
