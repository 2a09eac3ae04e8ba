"""The programs of `others.py` for JAX: scans, and no mutation."""

import math

import jax
import jax.numpy as jnp
from jax import lax


def logistic(w, x, y):
    z = x @ w
    return jnp.mean(jnp.logaddexp(0.0, z) - y * z) + 0.01 * jnp.dot(w, w)


def classifier(params, x, labels):
    hidden = x @ params["w1"]
    hidden = (hidden - hidden.mean(axis=0)) / jnp.sqrt(hidden.var(axis=0) + 1e-5) + params["b1"]
    logs = jax.nn.log_softmax(jnp.maximum(hidden, 0.0) @ params["w2"] + params["b2"])
    return -jnp.mean(logs[jnp.arange(len(x)), labels])


def attention(weights, x):
    q, k, v = (x @ w for w in weights)
    return jnp.sum((jax.nn.softmax(q @ k.T / math.sqrt(q.shape[1])) @ v - x) ** 2)


def ackley(x):
    spread = jnp.sqrt(jnp.mean(x**2))
    return -20.0 * jnp.exp(-0.2 * spread) - jnp.exp(jnp.mean(jnp.cos(2.0 * jnp.pi * x)))


def total_variation(u, noisy):
    down, across = u[1:, :-1] - u[:-1, :-1], u[:-1, 1:] - u[:-1, :-1]
    return jnp.sum(jnp.sqrt(down**2 + across**2 + 1e-3)) + 0.5 * jnp.sum((u - noisy) ** 2)


def gravity(positions, masses):
    squares = sum((axis[:, None] - axis) ** 2 for axis in positions.T)
    return -jnp.sum(masses[:, None] * masses / jnp.sqrt(squares + 0.01))


def factorisation(factors, ratings, seen):
    users, items = factors
    error = (users @ items.T - ratings) * seen
    return jnp.sum(error**2) + 0.1 * (jnp.sum(users**2) + jnp.sum(items**2))


def student(theta, x, y):
    z = (y - theta[0] - theta[1] * x) / jnp.exp(theta[2])
    return jnp.sum(theta[2] + 2.5 * jnp.log1p(z**2 / 4.0))


def recurrent(params, inputs):
    w, u, b = params

    def step(h, x):
        h = jnp.tanh(w @ h + u @ x + b)
        return h, jnp.sum(h**2)

    return jnp.sum(lax.scan(step, jnp.zeros(len(b)), inputs)[1])


def wave(speed, start, steps):
    def step(state, _):
        before, u = state
        inner = 2 * u[1:-1] - before[1:-1] + speed**2 * (u[2:] - 2 * u[1:-1] + u[:-2])
        return (u, jnp.pad(inner, 1)), None

    return jnp.sum(lax.scan(step, (start, start), length=steps)[0][1] ** 2)


def hidden_markov(logits, likelihoods):
    transition = jax.nn.softmax(logits, axis=1)

    def step(alpha, likelihood):
        alpha = (alpha @ transition) * likelihood
        scale = alpha.sum()
        return alpha / scale, jnp.log(scale)

    return jnp.sum(lax.scan(step, jnp.ones(len(logits)) / len(logits), likelihoods)[1])


def pendulum(torques, dt):
    def step(state, torque):
        angle, speed = state
        speed += dt * (torque - 9.8 * jnp.sin(angle) - 0.1 * speed)
        angle += dt * speed
        return (angle, speed), (angle - 1.0) ** 2 + 0.01 * torque**2

    return jnp.sum(lax.scan(step, (0.1, 0.0), torques)[1])
