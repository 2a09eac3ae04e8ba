"""Fit a model to data that lies in shards on a Dask cluster, by summing the shards' gradients.

python examples/shards.py [SCHEDULER_ADDRESS]

Without an address it starts two workers on this machine. A cluster's workers need adcompiler, and
the same version of Python.
"""

import sys

import numpy as np
from dask.distributed import Client
from scipy.optimize import minimize

import adcompiler as ad

TRUE = np.array([0.1, 0.15, 0.75])


def variances(theta, returns):
    variance = np.ones(len(returns))
    for t in range(1, len(returns)):
        variance[t] = theta[0] + theta[1] * returns[t - 1] ** 2 + theta[2] * variance[t - 1]
    return variance


def negative_log_likelihood(theta, returns):
    """That of a GARCH(1, 1) model, for one series."""
    variance = variances(theta, returns)
    return 0.5 * np.sum(np.log(variance) + returns**2 / variance)


def shard(seed, length=2000):
    returns, variance = np.random.default_rng(seed).normal(size=length), 1.0
    for t in range(length):
        returns[t] *= np.sqrt(variance)
        variance = TRUE @ [1, returns[t] ** 2, variance]
    return returns


def objective_on(client, shards):
    """A function of `theta` that gives the value and the gradient, summed over all shards."""
    value_and_grad = ad.value_and_grad(negative_log_likelihood)

    def objective(theta):
        parts = [client.submit(value_and_grad, theta, part, pure=False) for part in shards]
        values, gradients = zip(*client.gather(parts), strict=True)
        return sum(values), sum(gradients)

    return objective


def local_cluster():
    return Client(n_workers=2, threads_per_worker=1, dashboard_address="127.0.0.1:0")


def main(address=None):
    from plots import saved

    path = []

    def report(intermediate_result):
        path.append(intermediate_result.x.copy())
        print(f"{intermediate_result.fun:12.3f}  {path[-1].round(4)}")

    with Client(address) if address else local_cluster() as client:
        objective = objective_on(client, client.map(shard, range(8)))
        bounds = [(1e-3, 0.99)] * 3
        minimize(objective, [0.5, 0.3, 0.3], jac=True, bounds=bounds, callback=report)
    print(f"the data were drawn with {TRUE}")
    with saved("shards", "parameters at each step, and their true values") as (panel,):
        panel.plot(path)
        panel.hlines(TRUE, 0, len(path) - 1, "k", ":")


if __name__ == "__main__":
    main(*sys.argv[1:2])
