"""Programs that start on an edge: smooth functions, written with kinks, guards and short cuts.

Their arguments are zeros, ones and equal numbers. Some end in a true kink of each entry. The judge
is differences of the plain call, at steps that are far longer than any guard.
"""

import copy
import re
import types
import warnings
from dataclasses import dataclass

import numpy as np
from fuzz.judge import everything_fused, imported, outcome_of
from fuzz.oracle import Mismatch
from fuzz.programs import Program, alternatives

import adcompiler as ad

_HEADER = """\
import math

import numpy as np

A = np.array([[0.7, -0.3, 0.2], [0.1, 0.9, -0.5], [-0.6, 0.4, 0.8]])


def sigmoid(v):
    small = np.exp(-np.abs(v))
    return np.where(v >= 0, 1 / (1 + small), small / (1 + small))


def exprel(t):
    if abs(t) < 1e-8:
        return 1.0
    return math.expm1(t) / t


def sinc(t):
    try:
        return math.sin(t) / float(t)
    except ZeroDivisionError:
        return 1.0


def turned(v, p):
    angle = np.linalg.norm(v)
    if angle < 1e-10:
        return p
    axis = v / angle
    along = axis * (axis @ p) * (1 - np.cos(angle))
    return p * np.cos(angle) + np.cross(axis, p) * np.sin(angle) + along


def shrunk(v):
    length = np.sqrt(np.sum(v * v))
    return v / max(length, 1e-12) * np.tanh(length)


def root(t):
    y = 1.0
    while abs(y * y - 1 - t * t - t) > 1e-13:
        y -= (y * y - 1 - t * t - t) / (2 * y)
    return y


def remembered(t, env):
    if t != env.point:
        env.point, env.result = t, math.cos(t + 1)
    return env.result


def f(x, s, env):
"""
_GRAMMAR = alternatives(
    {
        "c": "0.5 ; -0.7 ; 1.3 ; 2",
        "j": "0 ; 1 ; 2",
        "S": """s ; x[<j>] ; t ; u[<j>] ; (x[<j>] - x[<j>]) ; (s - 1) ; <c> * <S> ; (<S> + <S>)
            <S> * <S> ; np.sin(<S>) ; np.sum(<V>) ; ((<V>) @ A[<j>]) ; exprel(np.tanh(<S>))
            sinc(<S>) ; root(np.tanh(<S>)) ; remembered(<S>, env) ; (max(s, 0) + min(s, 0))
            (t if t > 0 else np.sin(t)) ; (0.0 if t == 0 else np.sin(t)) ; (t and np.tanh(t))
            np.cos(np.linalg.norm(<V>)) ; np.linalg.norm(<V>) ** 2 ; abs(<S>) ** 2
            math.copysign(abs(t), t) ; (u[:2].max() + u[:2].min()) ; np.sum(np.sin(np.sort(<V>)))
            np.cos(np.std(<V>)) ; (u[:2][np.argmax(u[:2])] + u[:2][np.argmin(u[:2])])
            math.cos(math.hypot(<S>, <S>)) ; (np.log(np.sum(np.exp(u - u.max()))) + u.max())""",
        "V": """x ; u ; (x - 1) ; (x - x[::-1]) ; A @ (<V>) ; (<V>) * <S> ; (<V> + <V>)
            np.sin(<V>) ; sigmoid(<V>) ; turned(<V>, A[<j>]) ; shrunk(<V>) ; np.sign(u) * np.abs(u)
            (np.maximum(u, 0) + np.log1p(np.exp(-np.abs(u)))) ; np.where(u == 0, 0, np.tanh(u))
            (np.where(u > 0, u, 0) - np.where(u < 0, -u, 0)) ; np.cos(np.sqrt(u * u))
            (np.clip(u, 0, None) + np.clip(u, None, 0)) ; np.where(np.isclose(u, 0), 0, np.sin(u))
            np.nan_to_num(np.sin(u) / u, nan=1.0) * u""",
        "statement": """t = np.tanh(<S>) ; u = np.tanh(<V>) ; t = np.sin(t + <S>)
            u[<j>] = np.sin(<S>) ; u += 0.3 * np.sin(<V>) ; env.calls += 1
            t += 0.1 * env.rng.normal() * s ; env.log.append(t) ; env.buffer[<j>] += 1""",
        "kink": "0 ; 0 ; 0.3 * np.sum(np.abs(x)) ; np.sum(np.maximum(x, 0)) ; 2 * abs(s)",
    }
)
_STEP = 0.02
_WAYS = ("grad", "jvp", "pullback", "grad", "hvp", "jacobian")


@dataclass(frozen=True)
class EdgeProgram(Program):
    @property
    def has_handler(self):
        return any("sinc(" in line for line in self.body)

    def __str__(self):
        return _HEADER + "".join(f"    {line}\n" for line in self.body)

    def shorter(self):
        return (program for program in super().shorter() if program.body[:1] == self.body[:1])


def generate_on_edge(pick):
    def fill(template, depth=0):
        def expand(match):
            options = _GRAMMAR[match[1]][: 4 if depth > 2 and match[1] in "SV" else None]
            return fill(options[pick(len(options))], depth + 1)

        return re.sub(r"<(\w+)>", expand, template)

    body = ["t, u = s * 1.0, x * 1.0"]
    for _ in range(1 + pick(3)):
        header = ["", "", "for i in range(9):", "if t != 0 or u.any():"][pick(4)]
        if header.startswith("if"):  # a short cut, past what adds nothing at zero
            body += [header, fill("    t = t + np.sin(t + u[<j>]) * np.tanh(<c>)")]
        else:
            lines = [fill("<statement>") for _ in range(1 + pick(2))]
            body += [header, *(f"    {line}" for line in lines)] if header else lines
    tapes = " + 0 * len(frozenset([1, env.calls]))" * (pick(4) == 0)
    body.append(fill(f"return <kink> + np.sin(<S>) + t + u @ A[<j>]{tapes}"))
    return EdgeProgram(tuple(body), 3, pick(1000))


def _arguments(program, shift=0.0):
    rng = np.random.default_rng(program.seed)
    point = [np.zeros(4), np.zeros(4), np.ones(4), rng.choice([0.0, 1.0, 0.5], 4)][program.seed % 4]
    env = types.SimpleNamespace(calls=0, log=[], buffer=np.zeros(3), rng=rng)
    env.point, env.result = float(point[3]), np.cos(point[3] + 1).item()
    point = point + shift
    return point[:3].copy(), float(point[3]), env


def _state(env):
    return env.calls, len(env.log), env.buffer.tolist(), copy.deepcopy(env.rng).random()


def _one_sided(value_at, step):
    """The slope, the curvature and the error of the slope, by polynomials through some points."""
    steps = np.arange(7)
    values = [value_at(k * step) for k in steps]
    fine, coarse = (np.polynomial.polynomial.polyfit(steps[:n], values[:n], n - 1) for n in (7, 6))
    return fine[1] / step, 2 * fine[2] / step**2, abs((fine[1] - coarse[1]) / step)


def _sides(f, program, direction):
    """Those from either side; None if the differences are not sound."""

    def value_at(length):
        return f(*_arguments(program, length * direction))

    for step in (_STEP / 4, _STEP / 32):
        sides = np.array([_one_sided(value_at, sign * step) for sign in (1, -1)])
        if np.all(sides[:, 2] < 1e-7 * (1 + np.abs(sides[:, 0]))):
            return sides
    return None


def _gradient(way, f, args, backend):
    def joined(parts):
        return np.append(*parts[:2])

    if way == "pullback":
        value, back = ad.pullback(f, *args, argnums=(0, 1), backend=backend)
        return value, joined(back(1.0))
    taking = ad.value_and_grad if way == "grad" else ad.value_and_jacobian
    value, parts = taking(f, (0, 1), backend=backend)(*args)
    return value, joined(parts)


def _derivative(way, f, args, backend, direction):
    """The value, and the slopes along each axis, or else the slope or curvature in `direction`."""
    tangents = direction[:3], float(direction[3])
    if way == "jvp":
        value, slope = ad.jvp(f, args, (*tangents, None), backend=backend)
        return value, [slope]
    if way == "hvp":
        product = ad.hvp(lambda point, env: f(*point, env), backend=backend)
        return None, [np.append(*product(args[:2], tangents, args[2])) @ direction]
    return _gradient(way, f, args, backend)


def judge_on_edge(program, backends=("numpy", "fused")):
    """Raises Mismatch, or says for each back end what was compared."""
    way, verdicts = _WAYS[program.seed // 4 % len(_WAYS)], {}
    direction = np.random.default_rng(program.seed + 1).uniform(-1, 1, 4)
    with imported(program) as f, warnings.catch_warnings(action="ignore"):
        wanted = f(*(args := _arguments(program)))
        lines = [direction] if way in ("jvp", "hvp") else np.eye(4)
        state, sides = _state(args[2]), [_sides(f, program, line) for line in lines]
        for backend in backends:
            args, chosen = _arguments(program), "numpy" if backend == "numpy" else "native"
            with everything_fused(backend == "fused"):
                (value, found), ran = outcome_of(
                    program, None, _derivative, way, f, args, chosen, direction
                )
            if _state(args[2]) != state:
                raise Mismatch("arguments", f"{way} leaves {_state(args[2])}, not {state}")
            if value is not None and not np.isclose(value, wanted, 1e-9, 1e-12):
                raise Mismatch("value", f"{way} gives {value}, not {wanted}")
            verdicts[backend] = [*ran, way, _compared(way, backend, found, sides)]
    return verdicts


def _compared(way, backend, found, sides):
    if any(side is None for side in sides):
        return "unstable"
    slopes, curvatures, _ = np.array(sides).T
    is_smooth = np.allclose(*slopes, 1e-6, 1e-6)
    if way == "hvp" and not (is_smooth and np.allclose(*curvatures, 1e-4, 1e-4)):
        return "unstable"
    wanted, tolerance = (curvatures, 3e-4) if way == "hvp" else (slopes, 3e-6)
    slack = tolerance * (1 + np.abs(wanted).max())
    if not np.all((wanted.min(axis=0) - slack <= found) & (found <= wanted.max(axis=0) + slack)):
        raise Mismatch("gradient", f"{way} on {backend} gives {found}, and the sides {wanted}")
    return "smooth" if is_smooth else "kinked"
