import numpy as np
from examples.loading import load

import adcompiler as ad


def test_sum_over_a_cluster_is_the_gradient_in_one_process():
    example, theta = load("shards"), np.array([0.2, 0.2, 0.5])
    shards = [example.shard(seed, 200) for seed in range(3)]

    def whole(theta):
        return sum(example.negative_log_likelihood(theta, part) for part in shards)

    with example.local_cluster() as client:
        found = example.objective_on(client, client.scatter(shards))(theta)
    for part, wanted in zip(found, ad.value_and_grad(whole)(theta), strict=True):
        np.testing.assert_allclose(part, wanted, 1e-12)
