"""Samples an epidemic's parameters with NumPyro's NUTS, through a simulation in plain NumPy.

pip install numpyro
python examples/posterior.py
"""

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.infer import MCMC, NUTS

import adcompiler as ad

POPULATION, DAYS, STEPS_PER_DAY = 100_000, 90, 4
TRUTH = {"contact": 0.45, "recovery": 0.2, "restraint": 0.35}


def daily_cases(contact, recovery, restraint):
    """People meet less as the infected grow in number, up to a limit."""
    susceptible, infected, step = POPULATION - 20.0, 20.0, 1 / STEPS_PER_DAY
    cases = np.zeros(DAYS)
    for day in range(DAYS):
        for _ in range(STEPS_PER_DAY):
            caution = restraint * min(infected / 2000, 1.0)
            new = step * contact * (1 - caution) * susceptible * infected / POPULATION
            susceptible -= new
            infected += new - step * recovery * infected
            cases[day] += new
    return cases


def log_likelihood(contact, recovery, restraint, observed):
    expected = daily_cases(contact, recovery, restraint)
    return np.sum(observed * np.log(expected) - expected)


likelihood = ad.to_jax(log_likelihood)


def model(observed):
    contact = numpyro.sample("contact", dist.Uniform(0.1, 1.0))
    recovery = numpyro.sample("recovery", dist.Uniform(0.05, 0.5))
    restraint = numpyro.sample("restraint", dist.Beta(2, 2))
    numpyro.factor("cases", likelihood(contact, recovery, restraint, observed))


def posterior(draws=500):
    numpyro.enable_x64()
    observed = np.random.default_rng(0).poisson(daily_cases(**TRUTH))
    kernel = NUTS(model, dense_mass=True, init_strategy=numpyro.infer.init_to_median)
    sampler = MCMC(kernel, num_warmup=draws, num_samples=draws, progress_bar=False)
    sampler.run(jax.random.key(0), observed)
    return sampler


if __name__ == "__main__":
    posterior().print_summary()
    print("The data were drawn with", TRUTH)
