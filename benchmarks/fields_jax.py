"""The programs of `fields.py` for JAX. What is constant, draws included, is found while tracing."""

from functools import reduce

import jax
import jax.numpy as jnp
import numpy as np
from fields import _CYCLE, SX, SY, SZ
from jax import lax
from jax.scipy import linalg, special, stats


def pharmacokinetics(log_params, dose_steps, sample_times, measured, n_steps):
    ka, vmax, km, k12, k21, volume = jnp.exp(log_params)
    dt = 0.05

    def rates(y):
        gut, blood, tissue = y
        exchange = k12 * blood - k21 * tissue
        return jnp.array([-ka * gut, ka * gut - vmax * blood / (km + blood) - exchange, exchange])

    def step(y, dose):
        y = y.at[0].add(dose)
        y = y + dt * rates(y + 0.5 * dt * rates(y))
        return y, y[1] / volume

    levels = lax.scan(step, jnp.zeros(3), jnp.zeros(n_steps).at[dose_steps].set(100.0))[1]
    sampled = jnp.interp(sample_times, (jnp.arange(n_steps) + 1) * dt, levels)
    return jnp.sum((jnp.log(sampled) - jnp.log(measured)) ** 2)


def neuron(conductances, current, recorded, dt):
    def step(state, applied):
        v, w = state
        m_inf = 0.5 * (1 + jnp.tanh((v + 1.2) / 18))
        w_inf = 0.5 * (1 + jnp.tanh((v - 2) / 30))
        ionic = conductances["Ca"] * m_inf * (v - 120) + conductances["K"] * w * (v + 84)
        v_new = v + dt * (applied - ionic - conductances["leak"] * (v + 60)) / 20
        return (v_new, w + dt * 0.04 * jnp.cosh((v - 2) / 60) * (w_inf - w)), v_new

    return jnp.mean((lax.scan(step, (-60.0, 0.01), current)[1] - recorded) ** 2)


def battery(params):
    grid, decay = jnp.linspace(0, 1, len(params["ocv"])), jnp.exp(-1.0 / params["tau"])

    def step(state, amps):
        soc = state[0] - amps / 3600 / params["capacity"]
        overpotential = decay * state[1] + params["r"] * (1 - decay) * amps
        return (soc, overpotential), jnp.interp(soc, grid, params["ocv"]) - overpotential.sum()

    volts = lax.scan(step, (0.8, jnp.zeros(2)), _CYCLE["amps"].to_numpy())[1]
    return jnp.sqrt(jnp.mean((volts - _CYCLE["volts"].to_numpy()) ** 2))


def garch(theta, returns):
    omega, alpha, gamma, beta, nu = theta

    def step(variance, r):
        term = stats.t.logpdf(r, nu, scale=jnp.sqrt(variance))
        return omega + (alpha + gamma * (r < 0)) * r**2 + beta * variance, term

    return -jnp.sum(lax.scan(step, returns.var(), returns)[1])


def ion_channel(params, currents):
    log_transition = jax.nn.log_softmax(params["logits"], axis=1)
    emission = stats.norm.logpdf(currents[:, None], params["levels"], jnp.exp(params["log_noise"]))

    def step(alpha, row):
        return special.logsumexp(alpha[:, None] + log_transition, axis=0) + row, None

    first = emission[0] - jnp.log(len(params["levels"]))
    return special.logsumexp(lax.scan(step, first, emission[1:])[0])


def glacier(bed, surveyed, n_steps):
    dx, dt = 100.0, 0.01

    def step(thickness, _):
        surface, middle = bed + thickness, 0.5 * (thickness[1:] + thickness[:-1])
        flux = jnp.pad(-2e-5 * middle**5 * (jnp.diff(surface) / dx) ** 3, 1)
        balance = jnp.minimum(0.005 * (surface - 1500), 2.0)
        return jnp.maximum(thickness + dt * (balance - jnp.diff(flux) / dx), 0.0), None

    thickness = lax.scan(step, jnp.full_like(bed, 30.0), length=n_steps)[0]
    return jnp.mean((bed + thickness - surveyed) ** 2)


def arm_calibration(geometry, poses, tracked):
    def transform(link, angle):
        c, s, ct, st = jnp.cos(angle), jnp.sin(angle), jnp.cos(link[1]), jnp.sin(link[1])
        rows = [[c, -s * ct, s * st, link[0] * c], [s, c * ct, -c * st, link[0] * s]]
        return jnp.array([*rows, [0, st, ct, 0.1], [0, 0, 0, 1]])

    def step(_, pose):
        tool = reduce(jnp.matmul, jax.vmap(transform)(geometry, pose[0]))[:3, 3]
        return None, jnp.sum((tool - pose[1]) ** 2)

    return jnp.mean(lax.scan(step, None, (poses, tracked))[1])


def gate_infidelity(pulse, dt):
    controls = np.array([np.kron(SX, np.eye(2)), np.kron(np.eye(2), SX), np.kron(np.eye(2), SY)])

    def step(U, amplitudes):
        H = 0.3 * np.kron(SZ, SZ) + jnp.tensordot(amplitudes, controls, 1)
        return linalg.expm(-1j * dt * H) @ U, None

    U = lax.scan(step, jnp.eye(4, dtype=complex), pulse)[0]
    return 1 - abs(jnp.trace(np.eye(4)[[0, 1, 3, 2]].T @ U)) ** 2 / 16


def spot_size(curvatures, heights):
    glass, gaps = [1.62, 1.0, 1.58, 1.0, 1.62, 1.0], [3.0, 6.0, 1.0, 5.0, 3.0, 42.0]

    def trace(_, height):
        slope, index = 0.0, 1.0
        for curvature, gap, behind in zip(curvatures, gaps, glass, strict=True):
            sine = jnp.sin(slope) + height * curvature
            slope = jnp.arcsin(sine * index / behind) - jnp.arcsin(height * curvature)
            height, index = height + gap * jnp.tan(slope), behind
        return None, height

    return jnp.std(lax.scan(trace, None, heights)[1])


def supply_chain(policy, n_weeks, seed):
    def step(state, demand):
        stock, forecast, (first, second, third) = state
        stock += first - demand
        forecast += policy[0] * (demand - forecast)
        gap = policy[2] * forecast - stock - (second + third)
        order = jnp.maximum(forecast + policy[1] * gap, 0.0)
        cost = 0.5 * jnp.maximum(stock, 0) + 2.0 * jnp.maximum(-stock, 0)
        return (stock, forecast, (second, third, order)), cost

    demands = np.random.default_rng(seed).gamma(4.0, 2.5, n_weeks)
    return jnp.mean(lax.scan(step, (20.0, 10.0, (10.0,) * 3), demands)[1])


def cox_regression(beta, covariates, durations, observed):
    order = jnp.argsort(-durations)
    risk = covariates[order] @ beta
    at_risk = jnp.log(jnp.cumsum(jnp.exp(risk - risk.max()))) + risk.max()
    return -jnp.sum(jnp.where(observed[order], risk - at_risk, 0.0)) + 0.1 * beta @ beta


def diffraction(params, angles, counts):
    u = (angles[:, None] - params["centres"]) / params["widths"]
    shapes = params["mix"] / (1 + u**2) + (1 - params["mix"]) * jnp.exp(-np.log(2) * u**2)
    x, later, last = angles / 45 - 1, 0.0, 0.0
    for coefficient in params["background"][:0:-1]:
        later, last = coefficient + 2 * x * later - last, later
    background = params["background"][0] + x * later - last
    slit = np.hanning(9) / np.hanning(9).sum()
    model = jnp.convolve(shapes @ params["heights"], slit, mode="same") + background
    return jnp.sum((model - counts) ** 2 / counts)


def deblurring(image, observed):
    taps = np.exp(-0.5 * (np.arange(-6, 7) / 1.5) ** 2)
    blurred = jnp.exp(image)
    for axis in (0, 1):
        blurred = sum(w * jnp.roll(blurred, k - 6, axis) for k, w in enumerate(taps / taps.sum()))
    down, across = jnp.gradient(image)
    roughness = jnp.sqrt(down**2 + across**2 + 1e-4).sum()
    return jnp.sum(blurred - special.xlogy(observed, blurred)) + 0.1 * roughness


def mixed_logit(params, attributes, chosen, draws):
    tastes = params["mean"] + draws @ jnp.tril(params["factor"]).T
    shares = jax.nn.softmax(jnp.einsum("njk,rk->nrj", attributes, tastes), axis=-1)
    return -jnp.log(jnp.take_along_axis(shares, chosen[:, None, None], axis=2).mean(axis=1)).sum()


def kriging(log_hyper, sites, grades):
    sill, reach, nugget = jnp.exp(log_hyper)
    h = np.sqrt(3) * jnp.linalg.norm(sites[:, None] - sites, axis=-1) / reach
    covariance = sill * (1 + h) * jnp.exp(-h) + nugget * jnp.eye(len(sites))
    factor, centred = linalg.cho_factor(covariance, lower=True), grades - grades.mean()
    return 0.5 * centred @ linalg.cho_solve(factor, centred) + jnp.log(jnp.diag(factor[0])).sum()


def antenna(positions, n_points):
    cosines, weights = np.polynomial.legendre.leggauss(n_points)
    field = jnp.exp(2j * np.pi * jnp.outer(cosines, positions)).sum(axis=1)
    power = jnp.abs(field) ** 2 * weights
    return power[np.abs(cosines) > 0.05].sum() / power.sum()
