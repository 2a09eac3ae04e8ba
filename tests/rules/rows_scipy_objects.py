"""Rows for B-splines, rotations and kernel densities."""

import numpy as np
import scipy.interpolate as si
import scipy.stats as st
from adcompiler.rules.scipy import spatial
from adcompiler.rules.scipy.bsplines import basis
from adcompiler.rules.scipy.fitted_splines import solution
from scipy.interpolate import _fitpack_impl as fitpack
from scipy.spatial import transform
from scipy.spatial.transform import Rotation, Slerp
from table import Row, given, real, uniform

SITES = given([0.0, 0.4, 0.9, 1.3, 2.1, 2.6, 3.0])
KNOTS = given([-1.0, -0.5, 0.0, 0.8, 1.5, 2.1, 3.0, 3.3, 4.0])
POINTS, INNER = given([-0.3, 0.55, 1.8, 3.4]), given([0.8, 1.7])
GRID = np.array([0.0, 0.7, 1.2, 2.0, 2.4, 3.0])


def row(call, *arguments, **options):
    """`test_special` checks the first derivatives of these quickly."""
    return Row(call, *arguments, single=False, slow=True, **options)


def evaluated(t, c, x):
    ends = (True, "periodic", False)
    splines = [si.BSpline(t, c, 2, extrapolate, axis=1) for extrapolate in ends]
    return [(np.nan_to_num(s(x, nu)), s.integrate(x[3], x[0])) for nu, s in enumerate(splines)]


def calculus(t, c, x):
    spline = si.BSpline(t, c, 2)
    return spline.derivative()(x) + spline.antiderivative()(x) + si.PPoly.from_spline(spline)(x)


def designed(t, c, x):
    return si.BSpline.design_matrix(x, t, 2, True) @ c + si.BSpline.basis_element(t[:4])(x)


def interpolated(x, y, at):
    ends = [(k, None) for k in range(6)] + [(3, "natural"), (3, ([(1, y[0])], "clamped"))]
    return np.stack([si.make_interp_spline(x, y, k, bc_type=kind)(at) for k, kind in ends])


def closed(x, y, at):
    y = np.append(y, y[0])
    tuples = [si.splev(at[1:3], si.splrep(x, y, k=k, per=1)) for k in (2, 3)]
    return *tuples, *(si.make_interp_spline(x, y, k, bc_type="periodic")(at) for k in (2, 3))


def fitted(x, y, inner, w):
    t = np.r_[[x[0] - 0.1] * 3, inner, [x[-1] + 0.1] * 3]
    tck, squares, *_ = si.splrep(x, y, w, k=2, t=inner, full_output=1)
    old = si.LSQUnivariateSpline(x, y, inner, w, k=2)
    return si.make_lsq_spline(x, y, t, 2, w)(1.1), tck[1], squares, old(1.1), old.get_residual()


def tuples(x, y, at):
    tck = si.splrep(x, y)
    values = [si.splev(at, tck, der, ext) for der in (0, 1) for ext in (0, 1, 3)]
    return *values, si.splint(at[0], at[2], tck), si.splev(at, si.splder(tck))


def curves(points):
    tck, u = si.splprep(points, s=0)
    loop = si.splprep(np.column_stack([points, points[:, 0]]), s=0, per=1)[0]
    return si.splev([0.2, 0.7], tck), u, si.splev(0.45, loop, 1)


def classes(x, y, at):
    spline = si.InterpolatedUnivariateSpline(x, y, k=4)
    others = si.UnivariateSpline(x, y, s=0, ext="const"), si.UnivariateSpline(x, y, s=1e3)
    calculus = spline.derivative()(at), spline.integral(at[1], 2.5), spline.derivatives(at[1])
    return spline(at), *calculus, *(other(at) for other in others)


def surface(x, z, at):
    spline = si.RectBivariateSpline(x, GRID[:4], z, ky=2)
    return spline(at, at[1:3], dx=1), spline.ev(at, at[::-1]), spline.integral(0.1, at[2], 0.2, 1.1)


def tensor(t, c, at):
    return si.NdBSpline((t, t[1:]), c, (2, 3))(np.stack([at, at[::-1]], -1), nu=(1, 0))


SPLINES = [
    row(evaluated, KNOTS, (2, 6), POINTS, covers=[si.BSpline.__call__, si.BSpline.integrate]),
    row(lambda t, c, x: si.BSpline(t.real, c, 2)(x), KNOTS, (6,), POINTS, complex=True),
    row(calculus, KNOTS, (6,), POINTS, covers=[basis]),
    row(designed, KNOTS, (6,), POINTS, covers=[si.BSpline.design_matrix]),
    row(
        interpolated,
        SITES,
        (7,),
        POINTS,
        covers=[si.make_interp_spline, solution],
        since="scipy 1.15",
    ),
    row(lambda y, x: si.interp1d(GRID, y, "cubic")(x), (2, 6), INNER, complex=True),
    row(closed, SITES, (6,), POINTS),
    row(fitted, SITES, (7,), INNER, uniform(1, 2, 7), covers=[si.LSQUnivariateSpline.__init__]),
    row(tuples, SITES, (7,), POINTS, covers=[fitpack.splev, fitpack.splint]),
    row(curves, (2, 5)),
    row(
        classes,
        *(SITES, (7,), POINTS),
        covers=[
            si.UnivariateSpline.__init__,
            si.UnivariateSpline.derivatives,
            si.InterpolatedUnivariateSpline.__init__,
        ],
    ),
    row(
        surface,
        *(given(GRID[:5]), (5, 4), POINTS),
        covers=[
            si.RectBivariateSpline.__init__,
            si.BivariateSpline.__call__,
            si.BivariateSpline.integral,
        ],
    ),
    row(lambda v, x: si.interpn([GRID], v, x, "quintic"), (6,), INNER, slack=100),
    row(tensor, KNOTS, (6, 4), POINTS, covers=[si.NdBSpline.__call__]),
]

# Rotations


def back_ends(names):
    homes = [getattr(transform, f"_rotation{end}", None) for end in ("", "_cy", "_xp")]
    homes.append(getattr(spatial, "rotations", None))
    return [getattr(home, name) for home in homes for name in names.split() if hasattr(home, name)]


def turning(call, *arguments, covers="", **options):
    return row(call, *arguments, covers=back_ends(covers), since="scipy 1.17", **options)


def forms(w):
    r = Rotation.from_rotvec(w)
    quats = r.as_quat(), r.inv().as_quat(True, scalar_first=True), (r**0.4 * r).as_quat()
    return *quats, r.as_matrix(), r.as_rotvec(True), r.as_mrp(), r.as_euler("zyx")


def makers(v):
    made = [
        Rotation.from_euler("ZXZ", v[:3]),
        Rotation.from_euler("yx", 30 * v[:2], degrees=True),
        Rotation.from_quat(v, scalar_first=True),
        Rotation.from_mrp(v[1:]),
        Rotation.from_davenport(np.eye(3), "e", v[:3]),
    ]
    every = Rotation.concatenate(made)
    every[1] = made[0] * made[1]
    return every.as_quat(), every.magnitude(), every.as_davenport(np.eye(3), "i")


def aligned(a, b, w):
    r, distance, sensitivity = Rotation.align_vectors(a, b, w, return_sensitivity=True)
    return r.as_quat(), distance, sensitivity, Rotation.align_vectors(a[0], b[0])[0].as_quat()


def averaged(w, weights):
    r, group = Rotation.from_rotvec(w), Rotation.create_group("C3")
    between = Slerp([0, 1, 2], r)(weights / 2)
    return (
        r.mean(weights).as_matrix(),
        r.reduce(group, group * Rotation.from_mrp([0.1, 0.2, 0.3])).as_quat(),
        between.as_quat(),
    )


def from_matrices(m):
    return [Rotation.from_matrix(m, assume_valid=valid).as_quat() for valid in (False, True)]


def at_rest(w):
    r = Rotation.from_rotvec(w)
    return r.as_matrix(), (r * r).as_rotvec(), r.magnitude() ** 2


def moved(v, points):
    rigid = transform.RigidTransform
    first, second = rigid.from_exp_coords(v[:6]), rigid.from_dual_quat(v)
    third = rigid.from_components(v[:3], Rotation.from_rotvec(v[3:6]))
    every = rigid.concatenate([first * second, third.inv(), rigid.from_matrix(first.as_matrix())])
    every[2] = every[2] ** 0.75
    forms = every.as_exp_coords(), every.as_dual_quat(), every.mean().as_matrix()
    return *forms, third.apply(points), transform._rigid_transform.normalize_dual_quaternion(v)


def rigid_rules():
    module = getattr(transform, "_rigid_transform_cy", transform)
    return [*filter(callable, vars(module).values())]


FORMS = "from_rotvec as_quat inv pow compose_quat as_matrix as_rotvec as_mrp as_euler"
MAKERS = "from_euler from_quat from_mrp from_davenport as_davenport magnitude setitem"
ROTATIONS = [
    turning(forms, (2, 3), covers=FORMS),
    turning(forms, (2, 1, 3)),
    turning(makers, (4,), covers=MAKERS),
    turning(lambda w, v: Rotation.from_rotvec(w).apply(v), (3,), (2, 3), covers="apply"),
    turning(lambda w, v: Rotation.from_rotvec(w).apply(v, True), (2, 1, 3), (2, 3)),
    turning(aligned, (3, 3), (3, 3), uniform(1, 2, 3), covers="align_vectors"),
    turning(averaged, (3, 3), uniform(1, 2, 3), covers="mean reduce"),
    turning(from_matrices, given([[0.1, 1, 0], [0, 0.2, 1.1], [1, 0, 0.1]]), covers="from_matrix"),
    turning(lambda m: Rotation.from_matrix(m).as_rotvec(), given(np.eye(3))),
    turning(at_rest, given(np.zeros(3)), covers="_promote half_angle"),
    row(moved, (8,), (2, 3), covers=rigid_rules(), since="scipy 1.17"),
]


def smoothed(data, x, weights, width):
    kde = st.gaussian_kde(data, width[()], weights)
    return kde(x), kde.logpdf(x[:, 0]), st.gaussian_kde(data[0]).pdf(x[0])


KERNELS = [st.gaussian_kde.evaluate, st.gaussian_kde.logpdf]
ROWS = [
    *SPLINES,
    *ROTATIONS,
    row(smoothed, (2, 4), (2, 2), uniform(1, 2, 4), real(low=0.5, high=1), covers=KERNELS),
]
