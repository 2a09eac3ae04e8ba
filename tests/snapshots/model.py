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
