"""Sixteen programs from as many fields, written without regard to what compiles.

Run them with `python benchmarks/run.py --suite benchmarks/fields.py`.
"""

import logging
import math
import time
import warnings
from collections import deque, namedtuple
from dataclasses import dataclass
from functools import reduce

import numpy as np
import pandas as pd
from scipy import linalg, ndimage, special, stats
from scipy.spatial.distance import cdist

log = logging.getLogger(__name__)


def pharmacokinetics(log_params, dose_steps, sample_times, measured, n_steps):
    """Misfit of a two-compartment model with oral doses and saturable clearance."""
    ka, vmax, km, k12, k21, volume = np.exp(log_params)
    doses = {int(step): 100.0 for step in dose_steps}
    dt = 0.05

    def rates(y):
        gut, blood, tissue = y
        cleared = vmax * blood / (km + blood)
        exchange = k12 * blood - k21 * tissue
        return np.array([-ka * gut, ka * gut - cleared - exchange, exchange])

    y, times, levels = np.zeros(3), [], []
    for step in range(n_steps):
        if step in doses:
            y[0] += doses[step]
        y = y + dt * rates(y + 0.5 * dt * rates(y))
        times.append((step + 1) * dt)
        levels.append(y[1] / volume)
    return np.sum((np.log(np.interp(sample_times, times, levels)) - np.log(measured)) ** 2)


def neuron(conductances, current, recorded, dt):
    """Misfit of a Morris-Lecar cell's voltage to a recording."""
    v, w = -60.0, 0.01
    trace, spikes = [], []
    for t, applied in enumerate(current):
        m_inf = 0.5 * (1 + math.tanh((v + 1.2) / 18))
        w_inf = 0.5 * (1 + math.tanh((v - 2) / 30))
        ionic = conductances["Ca"] * m_inf * (v - 120) + conductances["K"] * w * (v + 84)
        v_new = v + dt * (applied - ionic - conductances["leak"] * (v + 60)) / 20
        w += dt * 0.04 * math.cosh((v - 2) / 60) * (w_inf - w)
        if v < 0 <= v_new:
            spikes.append(t * dt)
        v = v_new
        trace.append(v)
    log.debug("%d spikes", len(spikes))
    return np.mean((np.asarray(trace) - recorded) ** 2)


_CYCLE = pd.DataFrame({"amps": 2 * np.sin(np.arange(6000) / 200), "volts": np.full(6000, 3.7)})


def battery(params):
    """An equivalent circuit with two RC pairs, against a drive cycle."""
    soc, overpotential, errors = 0.8, np.zeros(2), []
    grid = np.linspace(0, 1, len(params["ocv"]))
    decay = np.exp(-1.0 / params["tau"])
    for amps, volts in zip(_CYCLE["amps"], _CYCLE["volts"], strict=True):
        soc -= amps / 3600 / params["capacity"]
        overpotential = decay * overpotential + params["r"] * (1 - decay) * amps
        errors.append(np.interp(soc, grid, params["ocv"]) - overpotential.sum() - volts)
    return np.sqrt(np.mean(np.square(errors)))


def garch(theta, returns):
    """Negative log likelihood of a GJR-GARCH model with Student's innovations."""
    omega, alpha, gamma, beta, nu = theta
    if alpha + 0.5 * gamma + beta >= 1:
        warnings.warn("the process is not stationary", stacklevel=2)
    variance, total = returns.var(), 0.0
    for r in returns:
        total -= stats.t.logpdf(r, nu, scale=np.sqrt(variance))
        variance = omega + (alpha + gamma * (r < 0)) * r**2 + beta * variance
    return total


def ion_channel(params, currents):
    """Log likelihood of a hidden Markov model of a patch-clamp record."""
    log_transition = special.log_softmax(params["logits"], axis=1)
    emission = stats.norm.logpdf(currents[:, None], params["levels"], np.exp(params["log_noise"]))
    alpha = emission[0] - np.log(len(params["levels"]))
    for row in emission[1:]:
        alpha = special.logsumexp(alpha[:, None] + log_transition, axis=0) + row
    return special.logsumexp(alpha)


def glacier(bed, surveyed, n_steps):
    """Misfit of the surface of a flowline glacier under the shallow-ice approximation."""
    start, dx, dt = time.perf_counter(), 100.0, 0.01
    thickness = np.full_like(bed, 30.0)
    for step in range(n_steps):
        surface = bed + thickness
        slope = np.diff(surface) / dx
        middle = 0.5 * (thickness[1:] + thickness[:-1])
        flux = np.pad(-2e-5 * middle**5 * slope**3, 1)
        balance = np.minimum(0.005 * (surface - 1500), 2.0)
        thickness = np.maximum(thickness + dt * (balance - np.diff(flux) / dx), 0.0)
        if step % 500 == 0:
            log.info(f"year {step * dt:.0f} after {time.perf_counter() - start:.1f} s")
    return np.mean((bed + thickness - surveyed) ** 2)


@dataclass
class Link:
    length: float
    twist: float

    def transform(self, angle):
        c, s, ct, st = np.cos(angle), np.sin(angle), np.cos(self.twist), np.sin(self.twist)
        return np.array(
            [
                [c, -s * ct, s * st, self.length * c],
                [s, c * ct, -c * st, self.length * s],
                [0, st, ct, 0.1],
                [0, 0, 0, 1],
            ]
        )


def arm_calibration(geometry, poses, tracked):
    """Distance between a six-joint arm's tool and where a tracker saw it."""
    links = [Link(length, twist) for length, twist in geometry]
    total = 0.0
    for angles, seen in zip(poses, tracked, strict=True):
        frames = [link.transform(angle) for link, angle in zip(links, angles, strict=True)]
        total += np.sum((reduce(np.matmul, frames)[:3, 3] - seen) ** 2)
    return total / len(poses)


SX, SY = np.array([[0, 1], [1, 0]], complex), np.array([[0, -1j], [1j, 0]])
SZ = np.diag([1.0 + 0j, -1.0])


def gate_infidelity(pulse, dt):
    """How far two coupled qubits under a shaped pulse end from a CNOT."""
    drift = 0.3 * np.kron(SZ, SZ)
    controls = [np.kron(SX, np.eye(2)), np.kron(np.eye(2), SX), np.kron(np.eye(2), SY)]
    U = np.eye(4, dtype=complex)
    for amplitudes in pulse:
        H = drift + sum(a * control for a, control in zip(amplitudes, controls, strict=True))
        U = linalg.expm(-1j * dt * H) @ U
    return 1 - abs(np.trace(np.eye(4)[[0, 1, 3, 2]].T @ U)) ** 2 / 16


Surface = namedtuple("Surface", "curvature gap index")


def refract(height, slope, surface, index):
    sine = math.sin(slope) + height * surface.curvature
    bent = math.asin(sine * index / surface.index) - math.asin(height * surface.curvature)
    return height + surface.gap * math.tan(bent), bent


def spot_size(curvatures, heights):
    """RMS spread of meridional rays behind a triplet."""
    glass, gaps = [1.62, 1.0, 1.58, 1.0, 1.62, 1.0], [3.0, 6.0, 1.0, 5.0, 3.0, 42.0]
    lens = [Surface(*row) for row in zip(curvatures, gaps, glass, strict=True)]
    hits = []
    for height in heights:
        slope, index = 0.0, 1.0
        for surface in lens:
            height, slope = refract(height, slope, surface, index)
            index = surface.index
        hits.append(height)
    return np.std(hits)


def supply_chain(policy, n_weeks, seed):
    """Mean cost of an ordering rule, with random demand and three weeks in transit."""
    rng = np.random.default_rng(seed)
    stock, forecast, cost = 20.0, 10.0, 0.0
    in_transit = deque([10.0] * 3)
    for _ in range(n_weeks):
        demand = rng.gamma(4.0, 2.5)
        stock += in_transit.popleft() - demand
        forecast += policy[0] * (demand - forecast)
        gap = policy[2] * forecast - stock - sum(in_transit)
        in_transit.append(max(forecast + policy[1] * gap, 0.0))
        cost += 0.5 * max(stock, 0) + 2.0 * max(-stock, 0)
    return cost / n_weeks


def cox_regression(beta, covariates, durations, observed):
    """Negative partial log likelihood of a proportional hazards model, with a ridge."""
    order = np.argsort(-durations)
    risk = covariates[order] @ beta
    at_risk = np.log(np.cumsum(np.exp(risk - risk.max()))) + risk.max()
    return -np.sum((risk - at_risk)[observed[order]]) + 0.1 * beta @ beta


def diffraction(params, angles, counts):
    """Weighted misfit of pseudo-Voigt peaks on a Chebyshev background."""
    u = (angles[:, None] - params["centres"]) / params["widths"]
    shapes = params["mix"] / (1 + u**2) + (1 - params["mix"]) * np.exp(-np.log(2) * u**2)
    background = np.polynomial.chebyshev.chebval(angles / 45 - 1, params["background"])
    slit = np.hanning(9) / np.hanning(9).sum()
    model = np.convolve(shapes @ params["heights"], slit, mode="same") + background
    return np.sum((model - counts) ** 2 / counts)


def deblurring(image, observed):
    """Poisson misfit of a blurred micrograph, with a penalty on its gradients."""
    blurred = ndimage.gaussian_filter(np.exp(image), sigma=1.5, mode="wrap")
    down, across = np.gradient(image)
    roughness = np.sqrt(down**2 + across**2 + 1e-4).sum()
    return np.sum(blurred - special.xlogy(observed, blurred)) + 0.1 * roughness


def mixed_logit(params, attributes, chosen, draws):
    """Simulated log likelihood of travellers' choices, with random tastes."""
    tastes = params["mean"] + draws @ np.tril(params["factor"]).T
    shares = special.softmax(np.einsum("njk,rk->nrj", attributes, tastes), axis=-1)
    picked = np.take_along_axis(shares, chosen[:, None, None], axis=2)
    return -np.log(picked.mean(axis=1)).sum()


def kriging(log_hyper, sites, grades):
    """Negative log likelihood of ore grades under a Matern variogram."""
    sill, reach, nugget = np.exp(log_hyper)
    h = np.sqrt(3) * cdist(sites, sites) / reach
    covariance = sill * (1 + h) * np.exp(-h) + nugget * np.eye(len(sites))
    factor = linalg.cho_factor(covariance, lower=True)
    centred = grades - grades.mean()
    return 0.5 * centred @ linalg.cho_solve(factor, centred) + np.log(np.diag(factor[0])).sum()


def antenna(positions, n_points):
    """Power that a linear array sends outside its main lobe, by Gauss-Legendre quadrature."""
    cosines, weights = np.polynomial.legendre.leggauss(n_points)
    field = np.exp(2j * np.pi * np.outer(cosines, positions)).sum(axis=1)
    power = np.abs(field) ** 2 * weights
    return power[np.abs(cosines) > 0.05].sum() / power.sum()


def _pharmacokinetics_args(rng):
    times = np.sort(rng.uniform(1, 190, 40))
    doses = np.arange(0, 4000, 240)
    return np.log([1.0, 12, 30, 0.3, 0.2, 10]), doses, times, rng.uniform(2, 6, 40), 4000


def _neuron_args(rng):
    conductances = {"Ca": 4.4, "K": 8.0, "leak": 2.0}
    return conductances, rng.normal(100, 5, 20_000), rng.normal(-20, 5, 20_000), 0.05


def _battery_args(rng):
    pairs = {"r": np.array([0.01, 0.02]), "tau": np.array([10.0, 200.0])}
    return ({"ocv": np.linspace(3.0, 4.2, 12), "capacity": 2.5, **pairs},)


def _channel_args(rng):
    params = {"logits": rng.normal(size=(5, 5)), "levels": np.arange(5.0), "log_noise": -0.5}
    return params, rng.uniform(0, 4, 3000)


def _glacier_args(rng):
    bed = np.linspace(2500, 1000, 200) + rng.normal(size=200)
    return bed, bed + 40, 2000


def _arm_args(rng):
    return rng.uniform(0.2, 1, (6, 2)), rng.uniform(-3, 3, (1000, 6)), rng.normal(size=(1000, 3))


def _lens_args(rng):
    return np.array([0.045, -0.002, -0.045, 0.049, 0.012, -0.054]), np.linspace(-4, 4, 2000)


def _cox_args(rng):
    covariates = rng.normal(size=(20_000, 20))
    return 0.1 * rng.normal(size=20), covariates, rng.random(20_000), rng.random(20_000) < 0.7


def _diffraction_args(rng):
    peaks = {"centres": rng.uniform(5, 85, 40), "widths": rng.uniform(0.1, 0.3, 40)}
    params = {**peaks, "heights": rng.uniform(50, 500, 40), "mix": 0.4, "background": np.ones(6)}
    return params, np.linspace(0, 90, 6000), rng.uniform(20, 60, 6000)


def _logit_args(rng):
    params = {"mean": rng.normal(size=6), "factor": 0.3 * rng.normal(size=(6, 6))}
    attributes = rng.normal(size=(1000, 5, 6))
    return params, attributes, rng.integers(5, size=1000), rng.normal(size=(100, 6))


WORKLOADS = {
    "pharmacokinetics": ("loop", pharmacokinetics, _pharmacokinetics_args),
    "neuron": ("loop", neuron, _neuron_args),
    "battery": ("loop", battery, _battery_args),
    "garch": ("loop", garch, lambda r: (np.array([0.05, 0.05, 0.1, 0.8, 6]), r.normal(size=3000))),
    "ion_channel": ("loop", ion_channel, _channel_args),
    "glacier": ("loop", glacier, _glacier_args),
    "arm": ("loop", arm_calibration, _arm_args),
    "gate": ("loop", gate_infidelity, lambda r: (r.normal(size=(200, 3)), 0.05)),
    "lens": ("loop", spot_size, _lens_args),
    "supply_chain": ("loop", supply_chain, lambda r: (np.array([0.2, 0.3, 3.2]), 10_000, 0)),
    "cox": ("array", cox_regression, _cox_args),
    "diffraction": ("array", diffraction, _diffraction_args),
    "deblurring": ("array", deblurring, lambda r: (*r.random((2, 400, 400)),)),
    "mixed_logit": ("array", mixed_logit, _logit_args),
    "kriging": ("array", kriging, lambda r: (np.zeros(3), r.random((500, 2)), r.normal(size=500))),
    "antenna": ("array", antenna, lambda r: (np.cumsum(r.uniform(0.4, 0.8, 500)), 100)),
}
