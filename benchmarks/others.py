"""More programs of the kinds in `workloads.py`, to show that a gain is not peculiar to those.

Run them with `python benchmarks/run.py --suite benchmarks/others.py`.
"""

import math

import numpy as np


def logistic(w, x, y):
    z = x @ w
    return np.mean(np.logaddexp(0.0, z) - y * z) + 0.01 * np.dot(w, w)


def classifier(params, x, labels):
    hidden = x @ params["w1"]
    hidden = (hidden - hidden.mean(axis=0)) / np.sqrt(hidden.var(axis=0) + 1e-5) + params["b1"]
    scores = np.maximum(hidden, 0.0) @ params["w2"] + params["b2"]
    shifted = scores - scores.max(axis=1, keepdims=True)
    logs = shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))
    return -np.mean(logs[np.arange(len(x)), labels])


def attention(weights, x):
    q, k, v = (x @ w for w in weights)
    scores = q @ k.T / math.sqrt(q.shape[1])
    e = np.exp(scores - np.max(scores, axis=-1, keepdims=True))
    return np.sum((e / np.sum(e, axis=-1, keepdims=True) @ v - x) ** 2)


def ackley(x):
    spread = np.sqrt(np.mean(x**2))
    return -20.0 * np.exp(-0.2 * spread) - np.exp(np.mean(np.cos(2.0 * np.pi * x)))


def total_variation(u, noisy):
    down, across = u[1:, :-1] - u[:-1, :-1], u[:-1, 1:] - u[:-1, :-1]
    return np.sum(np.sqrt(down**2 + across**2 + 1e-3)) + 0.5 * np.sum((u - noisy) ** 2)


def gravity(positions, masses):
    d = positions[:, None, :] - positions[None, :, :]
    return -np.sum(masses[:, None] * masses / np.sqrt(np.sum(d**2, axis=-1) + 0.01))


def factorisation(factors, ratings, seen):
    users, items = factors
    error = (users @ items.T - ratings) * seen
    return np.sum(error**2) + 0.1 * (np.sum(users**2) + np.sum(items**2))


def student(theta, x, y):
    z = (y - theta[0] - theta[1] * x) / np.exp(theta[2])
    return np.sum(theta[2] + 2.5 * np.log1p(z**2 / 4.0))


def recurrent(params, inputs):
    w, u, b = params
    h, loss = np.zeros(len(b)), 0.0
    for x in inputs:
        h = np.tanh(w @ h + u @ x + b)
        loss += np.sum(h**2)
    return loss


def wave(speed, start, steps):
    before, u = start.copy(), start.copy()
    for _ in range(steps):
        after = np.zeros_like(u)
        after[1:-1] = 2 * u[1:-1] - before[1:-1] + speed**2 * (u[2:] - 2 * u[1:-1] + u[:-2])
        before, u = u, after
    return np.sum(u**2)


def hidden_markov(logits, likelihoods):
    transition = np.exp(logits)
    transition = transition / transition.sum(axis=1, keepdims=True)
    alpha, total = np.ones(len(logits)) / len(logits), 0.0
    for likelihood in likelihoods:
        alpha = (alpha @ transition) * likelihood
        scale = alpha.sum()
        alpha = alpha / scale
        total += np.log(scale)
    return total


def pendulum(torques, dt):
    angle, speed, cost = 0.1, 0.0, 0.0
    for torque in torques:
        speed += dt * (torque - 9.8 * math.sin(angle) - 0.1 * speed)
        angle += dt * speed
        cost += (angle - 1.0) ** 2 + 0.01 * torque**2
    return cost


def _classifier_args(r):
    shapes = {"w1": (64, 128), "b1": 128, "w2": (128, 10), "b2": 10}
    params = {name: 0.1 * r.normal(size=shape) for name, shape in shapes.items()}
    return params, r.normal(size=(512, 64)), r.integers(0, 10, 512)


def _normal(r, *shapes, scale=1.0):
    return tuple(scale * r.normal(size=shape) for shape in shapes)


WORKLOADS = {
    "logistic": ("array", logistic, lambda r: (*_normal(r, 50, (20_000, 50)), r.random(20_000))),
    "classifier": ("array", classifier, _classifier_args),
    "attention": (
        "array",
        attention,
        lambda r: (_normal(r, *[(64, 64)] * 3, scale=0.1), r.normal(size=(256, 64))),
    ),
    "ackley": ("array", ackley, lambda r: _normal(r, 500_000)),
    "total_variation": ("array", total_variation, lambda r: _normal(r, (512, 512), (512, 512))),
    "gravity": ("array", gravity, lambda r: (r.normal(size=(500, 3)), r.random(500))),
    "factorisation": (
        "array",
        factorisation,
        lambda r: (
            _normal(r, (600, 16), (800, 16)),
            r.normal(size=(600, 800)),
            r.random((600, 800)) < 0.2,
        ),
    ),
    "student": ("array", student, lambda r: _normal(r, 3, 500_000, 500_000)),
    "recurrent": (
        "loop",
        recurrent,
        lambda r: (_normal(r, (32, 32), (32, 8), 32, scale=0.2), r.normal(size=(500, 8))),
    ),
    "wave": ("loop", wave, lambda r: (0.5 * r.random(998), r.normal(size=1000), 500)),
    "hidden_markov": ("loop", hidden_markov, lambda r: (*_normal(r, (8, 8)), r.random((2000, 8)))),
    "pendulum": ("loop", pendulum, lambda r: (r.normal(size=10_000), 0.01)),
}
