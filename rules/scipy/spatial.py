"""`scipy.spatial.distance`. Where two points coincide, their distance has slope zero."""

from typing import Any

import numpy as np
import scipy.spatial.distance as distance
from scipy.spatial import transform
from scipy.special import rel_entr

from adcompiler import MissingRuleError, composition_rule, pullback_rule

from ..helpers import RESULT, Tie, chain, edges_of

if hasattr(transform, "_rotation_cy"):
    from . import rigid_transforms, rotations  # noqa: F401

_ALIASES = {
    "euclidean": ("euclid", "eu", "e"),
    "sqeuclidean": ("sqe", "sqeuclid"),
    "cityblock": ("cblock", "cb", "c"),
    "minkowski": ("mi", "m", "pnorm"),
    "chebyshev": ("chebychev", "cheby", "cheb", "ch"),
    "cosine": ("cos",),
    "correlation": ("co",),
    "seuclidean": ("se", "s"),
    "mahalanobis": ("mahal", "mah"),
    "canberra": (),
    "braycurtis": (),
    "jensenshannon": ("js",),
}
_METRICS = {alias: name for name, aliases in _ALIASES.items() for alias in (name, *aliases)}


def _metric_name(metric: Any) -> str:
    if not isinstance(metric, str) or metric.lower() not in _METRICS:
        cause = f"the rules for cdist and pdist do not cover the metric {metric!r}"
        raise MissingRuleError(cause, f"Loop over the pairs, or use one of {', '.join(_ALIASES)}.")
    return _METRICS[metric.lower()]


@composition_rule(distance.cdist)
def _(XA: Any, XB: Any, metric: Any = "euclidean", **options: Any) -> Any:
    a, b = np.asarray(XA, float), np.asarray(XB, float)
    return _distances(a, b, _metric_name(metric), options, lambda: np.concatenate([a, b]))


@composition_rule(distance.pdist)
def _(X: Any, metric: Any = "euclidean", **options: Any) -> Any:
    a, name = np.asarray(X, float), _metric_name(metric)
    if name in ("euclidean", "sqeuclidean") and options.get("w") is None:
        return euclidean_pairs(a, name == "sqeuclidean")
    return _distances(a, a, name, options, lambda: a)[np.triu_indices(len(a), 1)]


def _distances(a: Any, b: Any, metric: str, options: dict[str, Any], sample: Any) -> Any:
    """`sample()` gives the points from which a metric takes the statistics that it is not given."""
    given = options.get("w")
    w = np.ones(a.shape[1]) if given is None else np.asarray(given)
    if metric in ("euclidean", "sqeuclidean") and given is None:
        return euclidean_distances(a, b, metric == "sqeuclidean")
    if metric == "seuclidean":
        variances = options.get("V")
        deviations = np.sqrt(np.var(sample(), axis=0, ddof=1) if variances is None else variances)
        return euclidean_distances(a / deviations, b / deviations, False)
    if metric in ("cosine", "correlation"):
        if metric == "correlation":
            a, b = a - (a @ w / np.sum(w))[:, None], b - (b @ w / np.sum(w))[:, None]
        return 1 - (a * w) @ b.T / np.outer(np.sqrt((a * a) @ w), np.sqrt((b * b) @ w))
    u, v = a[:, None, :], b[None, :, :]
    if metric == "mahalanobis":
        inverse = options.get("VI")
        inverse = np.linalg.inv(np.atleast_2d(np.cov(sample().T))) if inverse is None else inverse
        return _root(np.sum(((u - v) @ np.asarray(inverse)) * (u - v), axis=-1), 2)
    if metric == "jensenshannon":
        u, v = u / np.sum(u, axis=-1, keepdims=True), v / np.sum(v, axis=-1, keepdims=True)
        return _root(np.sum(rel_entr(u, (u + v) / 2) + rel_entr(v, (u + v) / 2), -1) / 2, 2)
    gaps = np.abs(u - v)
    if metric == "braycurtis":
        return gaps @ w / (np.abs(u + v) @ w)
    if metric == "canberra":
        sizes = np.abs(u) + np.abs(v)
        return gaps / (sizes + (sizes == 0)) @ w
    p = {"cityblock": 1, "chebyshev": np.inf}.get(metric, options.get("p", 2))
    if p == np.inf:
        return np.max(np.where(w > 0, gaps, 0), axis=-1)
    return gaps**p @ w if metric in ("cityblock", "sqeuclidean") else _root(gaps**p @ w, p)


def _root(total: Any, p: Any) -> Any:
    return np.where(total <= 0, 0, total) ** (1 / p)


def euclidean_distances(a: Any, b: Any, squared: bool) -> Any:
    """The usual case of `cdist`, whose pullback needs no array of every pair's differences."""
    return distance.cdist(a, b, "sqeuclidean" if squared else "euclidean")


def euclidean_pairs(a: Any, squared: bool) -> Any:
    """The same for `pdist`."""
    return distance.pdist(a, "sqeuclidean" if squared else "euclidean")


edges_of([euclidean_distances, euclidean_pairs], Tie(RESULT))


def _pulls_and_lengths(dy: Any, y: Any, squared: bool) -> tuple[Any, Any]:
    return (2 * dy, np.sqrt(y)) if squared else (chain(dy, 1 / np.where(y == 0, np.inf, y)), y)


@pullback_rule(euclidean_distances)
def _(a: Any, b: Any, squared: bool) -> Any:
    y = euclidean_distances(a, b, squared)
    return y, lambda dy: _pulled(a, b, *_pulls_and_lengths(dy, y, squared))


@pullback_rule(euclidean_pairs)
def _(a: Any, squared: bool) -> Any:
    y = euclidean_pairs(a, squared)

    def back(dy: Any) -> Any:
        squares = [distance.squareform(part) for part in _pulls_and_lengths(dy, y, squared)]
        return (_pulled(a, a, *squares)[0] if len(a) else np.zeros_like(a),)

    return y, back


def _pulled(a: Any, b: Any, pulls: Any, lengths: Any) -> tuple[Any, Any]:
    """The sums of `pulls[i, j] * (a[i] - b[j])` over j, and of its negative over i."""
    if not pulls.size:
        return np.zeros_like(a), np.zeros_like(b)
    centre = np.mean(a, axis=0)
    u, v = a - centre, b - centre
    # Matrix products lose the digits of a difference that is small beside the points themselves.
    close = ~(lengths > 1e-4 * np.linalg.norm(u, axis=1, keepdims=True))
    if np.isfinite(u).all() and np.isfinite(v).all():
        far = np.where(close, 0, pulls)
        d_a, d_b = far.sum(1)[:, None] * u - far @ v, far.sum(0)[:, None] * v - far.T @ u
    else:
        close, d_a, d_b = np.ones_like(close), np.zeros_like(a), np.zeros_like(b)
    i, j = np.nonzero(close)
    exact = chain(pulls[i, j, None], a[i] - b[j])
    np.add.at(d_a, i, exact)
    np.subtract.at(d_b, j, exact)
    return d_a, d_b


@pullback_rule(distance.squareform)
def _(X: Any, force: str = "no", checks: bool = True) -> Any:
    def back(dy: Any) -> Any:
        if np.ndim(X) < 2:
            return ((dy + dy.T)[np.triu_indices(len(dy), 1)].reshape(np.shape(X)),)
        d = np.zeros(np.shape(X), dy.dtype)
        d[np.triu_indices(len(d), 1)] = dy
        return (d,)

    return distance.squareform(X, force, checks), back
