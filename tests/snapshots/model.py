import numpy as np


def smooth(rate, x):
    y = np.zeros(len(x))
    for i in range(1, len(x)):
        y[i] = rate * y[i - 1] + x[i]
    return np.sum(y**2)


def logistic_loss(w, inputs, labels):
    margins = labels * (inputs @ w)
    return np.mean(np.log1p(np.exp(-margins)))


def square_root(a):
    root = a
    while abs(root * root - a) > 1e-12:
        root = 0.5 * (root + a / root)
    return root


def layer_norm(h):
    centred = h - np.mean(h, axis=-1, keepdims=True)
    variance = np.mean(centred**2, axis=-1, keepdims=True)
    return centred / np.sqrt(variance + 1e-5)


def softmax(scores):
    weights = np.exp(scores - np.max(scores, axis=-1, keepdims=True))
    return weights / np.sum(weights, axis=-1, keepdims=True)


def transformer_block(params, x):
    h = layer_norm(x)
    q, k, v = h @ params["wq"], h @ params["wk"], h @ params["wv"]
    attention = softmax(q @ k.T / np.sqrt(q.shape[-1]))
    x = x + attention @ v
    hidden = np.maximum(layer_norm(x) @ params["w1"], 0.0)
    x = x + hidden @ params["w2"]
    return np.mean(x**2)


def kalman_filter(F, H, readings):
    mean, cov, loss = np.zeros(2), np.eye(2), 0.0
    for reading in readings:
        mean = F @ mean
        cov = F @ cov @ F.T + 0.1 * np.eye(2)
        residual = reading - H @ mean
        precision = np.linalg.inv(H @ cov @ H.T + 0.5 * np.eye(2))
        gain = cov @ H.T @ precision
        mean = mean + gain @ residual
        cov = cov - gain @ H @ cov
        loss += residual @ precision @ residual
    return loss


def pendulum(state, g):
    return np.array([state[1], -g * np.sin(state[0])])


def rk4(g, dt, steps):
    state = np.array([1.0, 0.0])
    for _ in range(steps):
        k1 = pendulum(state, g)
        k2 = pendulum(state + dt / 2 * k1, g)
        k3 = pendulum(state + dt / 2 * k2, g)
        k4 = pendulum(state + dt * k3, g)
        state = state + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
    return state[0]
