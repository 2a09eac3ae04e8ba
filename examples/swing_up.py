"""Swing a pole up from a cart with the least force, by direct collocation.

The unknowns are the state and the force at each knot. SciPy's `trust-constr` takes the sparse
Jacobian of the defects, and the sparse Hessian of the Lagrangian.
"""

import numpy as np
from scipy.optimize import Bounds, NonlinearConstraint, minimize

import adcompiler as ad

DURATION, STRONGEST = 2.0, 20.0
START, END = np.zeros(4), np.array([1.0, np.pi, 0.0, 0.0])  # position, angle and their rates


def rates(state, force):
    _, angle, speed, spin = state
    sin, cos = np.sin(angle), np.cos(angle)
    push = (force + 0.3 * sin * (0.5 * spin**2 + 9.81 * cos)) / (1.0 + 0.3 * sin**2)
    return np.array([speed, spin, push, -2.0 * (push * cos + 9.81 * sin)])


def defects(z):
    """Zero where the trapezoidal rule leads from each knot to the next, and from start to end."""
    knots = z.reshape(-1, 5)
    step, found = DURATION / (len(knots) - 1), [knots[0, :4] - START]
    for k in range(len(knots) - 1):
        here, there = knots[k], knots[k + 1]
        slope = rates(here[:4], here[4]) + rates(there[:4], there[4])
        found.append(there[:4] - here[:4] - 0.5 * step * slope)
    found.append(knots[-1, :4] - END)
    return np.concatenate(found)


def effort(z):
    return DURATION * np.mean(z[4::5] ** 2)


def weighted_defects(z, multipliers):
    return multipliers @ defects(z)


def solve(count=60):
    guess = np.column_stack([np.linspace(START, END, count), np.zeros(count)]).ravel()
    limits = np.tile([np.inf] * 4 + [STRONGEST], count)
    dynamics = NonlinearConstraint(
        defects,
        0,
        0,
        jac=ad.jacobian(defects, sparse=True),
        hess=ad.hessian(weighted_defects, sparse=True),
    )
    return minimize(
        ad.value_and_grad(effort),
        guess,
        method="trust-constr",
        jac=True,
        hess=ad.hessian(effort, sparse=True),
        constraints=dynamics,
        bounds=Bounds(-limits, limits),
    )


def main():
    from plots import saved

    result = solve()
    knots, pattern = result.x.reshape(-1, 5), ad.sparsity(defects, result.x)
    print(f"effort {result.fun:.2f} after {result.nit} steps; defect {result.constr_violation:.0e}")
    print(f"the Jacobian is {pattern.shape[0]} by {pattern.shape[1]}, with {pattern.nnz} entries")
    with saved("swing_up", "cart and pole", "force", "Jacobian") as (motion, force, entries):
        for shade, (position, angle, *_) in zip(np.linspace(0.15, 1, 20), knots[2::3], strict=True):
            tip = position + 0.5 * np.sin(angle), -0.5 * np.cos(angle)
            motion.plot([position, tip[0]], [0, tip[1]], "C0o-", alpha=shade)
        motion.set_aspect("equal", "datalim")
        force.plot(np.linspace(0, DURATION, len(knots)), knots[:, 4])
        force.set_xlabel("time")
        entries.spy(pattern, markersize=0.5)


if __name__ == "__main__":
    main()
