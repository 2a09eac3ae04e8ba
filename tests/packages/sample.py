"""Short losses through unmodified packages, as their users write them. See requirements.txt."""

import ase
import ase.calculators.lj
import astropy.modeling.models
import astropy.units
import filterpy.kalman
import lmfit.lineshapes
import numba
import numpy as np
import pandas
import pint
import pvlib
import scipy.stats
import sklearn.gaussian_process
import sklearn.gaussian_process.kernels
import sklearn.metrics
import statsmodels.api as sm
import sympy
import tmm
import xarray
from harness import case


def near(rng, *values):
    """The values, each moved by up to five percent."""
    return np.array(values) * rng.uniform(0.95, 1.05, len(values))


@case(lambda r: (near(r, 30.0, 170.0), r.uniform(20, 70, 24), r.uniform(110, 250, 24)))
def pvlib_plane_of_array(angles, zenith, azimuth):
    light = pvlib.irradiance.get_total_irradiance(
        angles[0],
        angles[1],
        zenith,
        azimuth,
        800.0,
        600.0,
        100.0,
        dni_extra=1367.0,
        model="haydavies",
    )
    return np.mean(light["poa_global"])


@case(lambda r: (near(r, 6.0, 0.4, 300.0, 1.6), np.linspace(0, 32, 20)))
def pvlib_diode_current(p, volts):
    amps = pvlib.pvsystem.i_from_v(volts, p[0], 1e-9, p[1], p[2], p[3])
    return np.sum((amps - 5.0) ** 2)


@case(lambda r: (near(r, 0.1, 0.5), np.cumsum(r.normal(1, 0.5, 30))))
def filterpy_kalman_innovations(noise, readings):
    kf = filterpy.kalman.KalmanFilter(dim_x=2, dim_z=1)
    kf.F = np.array([[1.0, 1.0], [0.0, 1.0]])
    kf.H = np.array([[1.0, 0.0]])
    kf.Q *= noise[0]
    kf.R *= noise[1]
    total = 0.0
    for z in readings:
        kf.predict()
        kf.update(z)
        total += kf.y[0, 0] ** 2
    return total


@case(lambda r: (near(r, 100.0, 60.0, 80.0),))
def tmm_coating_thickness(d):
    layers = [np.inf, d[0], d[1], d[2], np.inf]
    indices = [1.0, 1.38, 2.1, 1.6, 1.52]
    return sum(tmm.coh_tmm("s", indices, layers, 0.2, lam)["R"] for lam in (450.0, 550.0, 650.0))


@case(lambda r: (near(r, 2.0, 0.3, 0.8), np.linspace(-3, 3, 50), r.normal(size=50)))
def astropy_gaussian_model(p, x, y):
    model = astropy.modeling.models.Gaussian1D(amplitude=p[0], mean=p[1], stddev=p[2])
    return np.sum((model(x) - y) ** 2)


@case(lambda r: (near(r, 2.0, 30.0),))
def astropy_kinetic_energy_with_units(p):
    u = astropy.units
    energy = 0.5 * (p[0] * u.kg) * (p[1] * u.km / u.h) ** 2
    return energy.to(u.J).value


@case(lambda r: (near(r, 1.2, 0.8, 0.1), r.normal(size=(20, 2)), r.normal(size=20)))
def sklearn_kernel_likelihood(p, X, y):
    k = sklearn.gaussian_process.kernels
    K = (k.ConstantKernel(p[0]) * k.Matern(p[1], nu=1.5) + k.WhiteKernel(p[2]))(X)
    return y @ np.linalg.solve(K, y) + np.linalg.slogdet(K)[1]


@case(lambda r: (r.normal(size=3), r.normal(size=(40, 3)), r.normal(size=40)))
def sklearn_mean_squared_error(w, X, y):
    return sklearn.metrics.mean_squared_error(y, X @ w)


@case(lambda r: (r.uniform(0.5, 2, 30), r.normal(size=(30, 2)), r.normal(size=30)))
def statsmodels_wls_in_its_weights(w, X, y):
    return np.sum(sm.WLS(y, X, weights=w).fit().params ** 2)


@case(lambda r: (near(r, 1.5, 2.0), r.uniform(0.5, 4, 40)))
def scipy_weibull_likelihood(p, times):
    return -np.sum(scipy.stats.weibull_min.logpdf(times, p[0], scale=p[1]))


@case(lambda r: (r.normal(size=30), np.linspace(-2, 2, 9)))
def scipy_kernel_density(samples, grid):
    return np.sum(scipy.stats.gaussian_kde(samples)(grid) ** 2)


@case(lambda r: (r.normal(size=30), r.normal(size=30)))
def scipy_pearson_correlation(x, y):
    return scipy.stats.pearsonr(x, y).statistic


TETRAHEDRON = np.array([[1.0, 1, 1], [1, -1, -1], [-1, 1, -1], [-1, -1, 1]])


@case(lambda r: (0.42 * TETRAHEDRON + 0.02 * r.normal(size=(4, 3)),))
def ase_lennard_jones_energy(positions):
    atoms = ase.Atoms("Ar4", positions=positions)
    atoms.calc = ase.calculators.lj.LennardJones()
    return atoms.get_potential_energy()


@numba.njit
def reservoir(rate, rain):
    level, outflow = 0.0, np.empty(len(rain))
    for i in range(len(rain)):
        level += rain[i]
        outflow[i] = rate * level
        level -= outflow[i]
    return outflow


@case(lambda r: (float(r.uniform(0.2, 0.4)), r.uniform(0, 2, 1000)))
def numba_njit_reservoir(rate, rain):
    return np.mean((reservoir(rate, rain) - 1.2) ** 2)


@case(lambda r: (near(r, 1.0, 0.5), pandas.DataFrame(r.normal(size=(30, 2)), columns=["x", "y"])))
def pandas_columns_as_data(p, table):
    return ((p[0] * table["x"] + p[1] - table["y"]) ** 2).mean()


@case(lambda r: (r.uniform(90, 110, 30),))
def pandas_rolling_returns(prices):
    return pandas.Series(prices).pct_change().rolling(5).mean().std()


def gridded(rng):
    """The judge walks the slots of an argument, and some of a DataArray's are empty."""
    field = xarray.DataArray(rng.normal(size=(6, 5)), dims=("time", "x"))
    return lambda: field


@case(lambda r: (near(r, 1.0, 0.5), gridded(r)))
def xarray_field_as_data(p, get_field):
    return float(((p[0] * get_field() + p[1]).mean("time") ** 2).sum())


A, B, T = sympy.symbols("a b t")


DAMPED = sympy.lambdify((A, B, T), sympy.exp(-A * T) * sympy.cos(B * T), "numpy")


@case(lambda r: (near(r, 0.3, 2.0), np.linspace(0, 5, 50), r.normal(size=50)))
def sympy_lambdified_oscillation(p, t, y):
    return np.sum((DAMPED(p[0], p[1], t) - y) ** 2)


@case(lambda r: (near(r, 2.0, 0.3, 0.8, 0.4), np.linspace(-3, 3, 50), r.normal(size=50)))
def lmfit_voigt(p, x, y):
    return np.sum((lmfit.lineshapes.voigt(x, *p) - y) ** 2)


UNITS = pint.UnitRegistry()


@case(lambda r: (near(r, 2.0, 30.0),))
def pint_kinetic_energy(p):
    energy = 0.5 * (p[0] * UNITS.kg) * (p[1] * UNITS.km / UNITS.hour) ** 2
    return energy.to("joule").magnitude


def evaluated_cluster(rng):
    """Positions, and atoms whose energy has just been asked for there, as an optimiser does."""
    positions = 0.42 * TETRAHEDRON + 0.02 * rng.normal(size=(4, 3))
    atoms = ase.Atoms("Ar4", positions=positions, calculator=ase.calculators.lj.LennardJones())
    atoms.get_potential_energy()
    return positions, lambda: atoms


@case(evaluated_cluster)
def ase_calculator_reused_at_the_same_point(positions, get_atoms):
    atoms = get_atoms()
    atoms.set_positions(positions)
    return atoms.get_potential_energy()
