"""Fit the kernel of a Gaussian process by its marginal likelihood, through a Cholesky factor."""

import numpy as np
from scipy.linalg import cho_solve
from scipy.optimize import minimize

import adcompiler as ad


def covariance(x, amplitude, length, noise):
    k = amplitude**2 * np.exp(-0.5 * ((x[:, None] - x[None, :]) / length) ** 2)
    k[np.diag_indices(len(x))] += noise**2
    return k


def negative_log_likelihood(log_parameters, x, y):
    amplitude, length, noise = np.exp(log_parameters)
    factor = np.linalg.cholesky(covariance(x, amplitude, length, noise))
    misfit = 0.5 * y @ cho_solve((factor, True), y)
    return misfit + np.sum(np.log(np.diag(factor))) + 0.5 * len(x) * np.log(2 * np.pi)


def sample(count=200, amplitude=1.5, length=0.8, noise=0.1):
    rng = np.random.default_rng(0)
    x = np.sort(rng.uniform(0, 20, count))
    return x, np.linalg.cholesky(covariance(x, amplitude, length, noise)) @ rng.normal(size=count)


def fit(x, y, report=None):
    """The amplitude, length scale and noise level that make the data most likely."""
    objective = ad.value_and_grad(negative_log_likelihood)
    bounds = [(-5, 5)] * 3  # within these the covariance stays positive definite
    result = minimize(
        objective, np.zeros(3), (x, y), "L-BFGS-B", jac=True, bounds=bounds, callback=report
    )
    return np.exp(result.x)


def main():
    from plots import saved

    x, y = sample()
    fitted = fit(x, y, lambda intermediate_result: print(f"-log L {intermediate_result.fun:9.3f}"))
    print("drawn with amplitude 1.50, length 0.80, noise 0.10")
    print("fitted     amplitude {:.2f}, length {:.2f}, noise {:.2f}".format(*fitted))
    mean = covariance(x, *fitted[:2], 0) @ np.linalg.solve(covariance(x, *fitted), y)
    with saved("gaussian_process", "data and posterior mean") as (panel,):
        panel.plot(x, y, ".", x, mean)


if __name__ == "__main__":
    main()
