"""`ad.to_torch`, by PyTorch's own checks."""

import pickle

import numpy as np
import pytest
from frameworks.programs import Spring, diffuse, misfit, noisy, power, structured, waves

import adcompiler as ad

torch = pytest.importorskip("torch")
# Forward mode loads parts of PyTorch that use what it has deprecated.
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:torch")

U, Z = np.array([0.3, 1.1, -0.4, 0.8]), np.array([0.3 + 0.5j, -0.7 + 0.2j])
CALLS = [(diffuse, (0.2, U)), (misfit, (0.2, U)), (waves, (Z, 0.7)), (power, (Z,))]


def leaves(args):
    return [torch.tensor(np.asarray(x), requires_grad=True) for x in args]


@pytest.mark.parametrize(("f", "args"), CALLS)
def test_gradcheck(f, args):
    assert torch.autograd.gradcheck(ad.to_torch(f), leaves(args), check_forward_ad=True)
    assert torch.autograd.gradgradcheck(
        ad.to_torch(f), leaves(args), check_fwd_over_rev=True, fast_mode=True
    )


def test_value_is_the_plain_calls_and_tensors_are_not_written():
    rate, u = leaves((0.2, U))
    np.testing.assert_array_equal(ad.to_torch(diffuse)(rate, u).detach(), diffuse(0.2, U.copy()))
    np.testing.assert_array_equal(u.detach(), U)


def test_functional_transforms():
    rate, u = torch.tensor(0.2, dtype=torch.float64), torch.tensor(U)
    wanted = ad.jacobian(diffuse, 1)(0.2, U.copy())
    for jacobian in (torch.func.jacrev, torch.func.jacfwd):
        np.testing.assert_allclose(jacobian(ad.to_torch(diffuse), 1)(rate, u), wanted)
    found = torch.func.hessian(ad.to_torch(misfit), 1)(rate, u)
    np.testing.assert_allclose(found, ad.hessian(misfit, 1)(0.2, U.copy()))
    each = torch.func.vmap(torch.func.grad(ad.to_torch(misfit)), (None, 1))
    wanted = [ad.grad(misfit)(0.2, sign * U) for sign in (1, -1)]
    np.testing.assert_allclose(each(rate, torch.stack([u, -u], 1)), wanted)


def test_structures_keywords_and_integers():
    def f(stiffness, x, scale):
        params = {"spring": Spring(stiffness, "steel"), "state": (x, 0.5)}
        found = ad.to_torch(structured)(params, torch.tensor([2, 0]), scale=scale)
        assert (found["name"], found["largest"].item()) == ("steel", 1)
        return found["force"]

    assert torch.autograd.gradcheck(f, leaves((2.0, U, 1.5)), check_forward_ad=True)


def test_a_layer_of_a_network_learns():
    def filtered(rate, x):
        for i in range(1, len(x)):
            x[i] += rate * np.tanh(x[i - 1])
        return x

    torch.manual_seed(0)
    encoder, layer = torch.nn.Linear(2, 4), ad.to_torch(filtered)
    inputs, target = torch.ones(2), torch.tensor(U, dtype=torch.float32)
    optimiser = torch.optim.LBFGS(encoder.parameters(), max_iter=60, line_search_fn="strong_wolfe")

    def loss():
        optimiser.zero_grad()
        found = torch.sum((layer(0.2, encoder(inputs)) - target) ** 2)
        found.backward()
        return found

    assert optimiser.step(loss) > 0.1
    assert loss() < 1e-4


def test_a_gradient_runs_the_function_once():
    (x,) = leaves([U])
    y = ad.to_torch(noisy)(x)
    y.sum().backward()
    np.testing.assert_allclose(x.grad, y.detach().numpy() / U)


def test_a_function_that_draws_is_not_run_again():
    with pytest.raises(ad.UnsupportedError, match="another value"):
        torch.func.jacfwd(ad.to_torch(noisy))(torch.tensor(U))


def test_errors_and_pickling():
    with pytest.raises(TypeError, match="returned a NoneType"):
        ad.to_torch(lambda x: None)(torch.ones(2))
    with pytest.raises(ad.NonFiniteError, match=r"test_torch\.py"):
        ad.to_torch(lambda a: np.linalg.eigvalsh(a)[0])(*leaves([np.eye(2)])).backward()
    again = pickle.loads(pickle.dumps(ad.to_torch(power)))
    assert (again.__name__, again(torch.tensor(Z)).item()) == ("power", power(Z))
