"""Programs from the physical sciences and engineering, written as their users would write them."""

import cmath
import collections
import dataclasses
import enum
import functools
import itertools
import logging
import math
import re
import time
import warnings
from abc import ABC, abstractmethod
from contextlib import contextmanager

import numpy as np
from harness import case
from scipy import constants, special

log = logging.getLogger(__name__)


def near(*values):
    return lambda rng: (np.array(values) * rng.uniform(0.97, 1.03, len(values)),)


# Optics


Ray = collections.namedtuple("Ray", ["origin", "direction"])


class TotalInternalReflection(Exception):
    pass


class Surface:
    def __init__(self, z, curvature, index):
        self.centre = np.array([0, 0, z + 1 / curvature])
        self.radius, self.index = 1 / curvature, index

    def refract(self, ray, before):
        offset = ray.origin - self.centre
        b = offset.dot(ray.direction)
        t = -b - math.copysign(math.sqrt(b * b - offset @ offset + self.radius**2), self.radius)
        point = ray.origin + t * ray.direction
        normal = (point - self.centre) / self.radius
        ratio, cosine = before / self.index, -normal @ ray.direction
        if (k := 1 - ratio**2 * (1 - cosine**2)) < 0:
            raise TotalInternalReflection(point)
        return Ray(point, ratio * ray.direction + (ratio * cosine - k**0.5) * normal)


@case(near(0.05, -0.04, 1.52, 4.0))
def spot_size_of_a_lens(design):
    front, back, glass, thickness = design
    surfaces = [Surface(0.0, front, glass), Surface(thickness, back, 1.0)]
    spots = []
    for height, angle in itertools.product(np.linspace(0.5, 4, 4), (0, math.pi / 3)):
        start = np.r_[height * np.cos(angle), height * np.sin(angle), -5]
        ray, index = Ray(start, np.array([0, 0, 1.0])), 1.0
        try:
            for surface in surfaces:
                ray, index = surface.refract(ray, index), surface.index
        except TotalInternalReflection:
            continue
        spots.append((ray.origin + (24 - ray.origin[2]) / ray.direction[2] * ray.direction)[:2])
    return np.sqrt(np.mean(np.sum(np.square(spots), axis=1)))


# Thin films


def layer_matrix(index, thickness, wavelength):
    phase = 2 * cmath.pi * index * thickness / wavelength
    return np.array(
        [
            [cmath.cos(phase), 1j * cmath.sin(phase) / index],
            [1j * index * cmath.sin(phase), cmath.cos(phase)],
        ]
    )


MATERIALS = {"MgF2": lambda w: 1.38, "TiO2": lambda w: complex(2.2 + 3e4 / w**2, -0.01)}


@case(near(95.0, 20.0, 30.0, 110.0), tolerance=1e-5)
def reflectance_of_a_coating(thicknesses):
    stack = list(zip(itertools.cycle(MATERIALS), thicknesses))
    spectrum = {}
    for wavelength in range(450, 700, 50):
        matrices = (layer_matrix(MATERIALS[m](wavelength), d, wavelength) for m, d in stack)
        b, c = functools.reduce(np.matmul, matrices, np.eye(2)) @ [1, 1.52]
        spectrum[wavelength] = abs((b - c) / (b + c)) ** 2
    worst = max(spectrum, key=spectrum.get)
    log.debug("worst at %d nm: %.4f", worst, spectrum[worst])
    return 100 * (spectrum[worst] + np.mean(list(spectrum.values())))


# Circuits


class Component(ABC):
    registry = {}

    def __init_subclass__(cls, letter):
        cls.registry[letter] = cls

    def __init__(self, a, b, value):
        self.nodes, self.value = [a, b], value

    @abstractmethod
    def admittance(self, s): ...

    def stamp(self, matrix, s):
        matrix[np.ix_(self.nodes, self.nodes)] += self.admittance(s) * np.array([[1, -1], [-1, 1]])


class Resistor(Component, letter="R"):
    def admittance(self, s):
        return 1 / self.value


class Capacitor(Component, letter="C"):
    def admittance(self, s):
        return s * self.value


class Inductor(Component, letter="L"):
    def admittance(self, s):
        return (s * self.value) ** -1


NETLIST = """
R1 1 0 1.0
C1 1 0 {c1}
L1 1 2 {l}
C2 2 0 {c2}
R2 2 0 1.5
"""


@case(lambda rng: ({"c1": 0.9 + 0.1 * rng.random(), "l": 2.1, "c2": 1.1},))
def filter_from_a_netlist(values):
    parts = []
    for line in NETLIST.strip().splitlines():
        name, a, b, text = line.split()
        symbol = re.fullmatch(r"\{(\w+)\}", text)
        value = values[symbol[1]] if symbol else float(text)
        parts.append(Component.registry[name[0]](int(a), int(b), value))
    gains = []
    for omega in np.logspace(-1, 0.5, 5):
        matrix = np.zeros((3, 3), dtype=complex)
        for part in parts:
            part.stamp(matrix, 1j * omega)
        gains += [20 * np.log10(np.abs(np.linalg.solve(matrix[1:, 1:], [1, 0])[-1]))]
    return float(np.std(gains[:3]) + 0.1 * gains[-1])


# Astronomy


@dataclasses.dataclass(frozen=True)
class Orbit:
    period: float
    eccentricity: float
    amplitude: float
    argument: float = 0.3

    def anomaly(self, t, tolerance=1e-14):
        mean = (2 * np.pi * t / self.period) % (2 * np.pi)
        eccentric = mean.copy()
        for _ in range(50):
            step = (eccentric - self.eccentricity * np.sin(eccentric) - mean) / (
                1 - self.eccentricity * np.cos(eccentric)
            )
            eccentric -= step
            if np.all(np.abs(step) < tolerance):
                break
        else:
            warnings.warn("Kepler's equation did not converge")
        ratio = math.sqrt((1 + self.eccentricity) / (1 - self.eccentricity))
        return 2 * np.arctan(ratio * np.tan(eccentric / 2))

    def velocity(self, t):
        swing = np.cos(self.anomaly(t) + self.argument) + self.eccentricity * np.cos(self.argument)
        return self.amplitude * swing


@case(lambda rng: ([Orbit(11.0, 0.2, 5.0), Orbit(37.0, 0.4, 2.0, 1.1)], rng.normal(size=12)))
def radial_velocities_of_two_planets(planets, observed):
    t = np.arange(len(observed)) * 3.1
    residual = observed - sum(planet.velocity(t) for planet in planets)
    residual -= residual.mean()
    return 0.5 * residual @ residual


# Chemical engineering


class Phase(enum.Enum):
    LIQUID = enum.auto()
    VAPOUR = enum.auto()


SPECIES = {"methane": (190.6, 46.0, 0.011), "butane": (425.1, 38.0, 0.200)}


def compressibility(a, b, phase):
    roots = np.roots([1, b - 1, a - 3 * b**2 - 2 * b, b**3 + b**2 - a * b])
    real = roots[np.abs(roots.imag) < 1e-9].real
    return {Phase.LIQUID: min, Phase.VAPOUR: max}[phase](real)


@case(near(300.0, 8.0, 0.3, 0.02))
def peng_robinson_departure(state):
    temperature, pressure, fraction, interaction = state
    y = dict(zip(SPECIES, (fraction, 1 - fraction)))
    a, b = {}, {}
    for name, (tc, pc, omega) in SPECIES.items():
        kappa = np.polyval([-0.26992, 1.54226, 0.37464], omega)
        alpha = (1 + kappa * (1 - math.sqrt(temperature / tc))) ** 2
        a[name] = 0.45724 * alpha * (pressure / pc) / (temperature / tc) ** 2
        b[name] = 0.0778 * (pressure / pc) / (temperature / tc)
    mixed_a = sum(
        y[i] * y[j] * math.sqrt(a[i] * a[j]) * (1 - interaction * (i != j))
        for i, j in itertools.product(SPECIES, repeat=2)
    )
    mixed_b = math.fsum(y[name] * b[name] for name in y)
    z = compressibility(mixed_a, mixed_b, Phase.VAPOUR)
    return constants.R * temperature * (z - 1 - math.log(z - mixed_b)) / 1000


# Quantum computing


PAULI = {"X": np.array([[0, 1], [1, 0]]), "Y": np.array([[0, -1j], [1j, 0]]), "Z": np.diag([1, -1])}


class Register:
    def __init__(self, qubits):
        self.state = np.zeros([2] * qubits, complex)
        self.state.flat[0] = 1

    def apply(self, gate, qubit):
        self.state = np.moveaxis(np.tensordot(gate, self.state, (1, qubit)), 0, qubit)
        return self

    def rotate(self, axis, angle, qubit):
        return self.apply(np.cos(angle / 2) * np.eye(2) - 1j * np.sin(angle / 2) * PAULI[axis], qubit)

    def cnot(self, control, target):
        view = np.moveaxis(self.state, (control, target), (0, 1))
        view[1] = view[1, ::-1].copy()

    def expectation(self, word):
        other = Register(self.state.ndim)
        other.state = self.state
        for qubit, letter in enumerate(word):
            if letter != "I":
                other.apply(PAULI[letter], qubit)
        return np.vdot(self.state, other.state).real


@case(lambda rng: (rng.normal(size=(2, 3, 2)),))
def variational_eigensolver(angles):
    register = Register(3)
    for layer in angles:
        for qubit, (theta, phi) in enumerate(layer):
            register.rotate("Y", theta, qubit).rotate("Z", phi, qubit)
        for pair in itertools.pairwise(range(3)):
            register.cnot(*pair)
    terms = {"ZZI": 1.0, "IZZ": 1.0, "XII": 0.5, "IYY": -0.3}
    return sum(weight * register.expectation(word) for word, weight in terms.items())


# Aerodynamics


def naca(camber, thickness, n=8):
    x = (1 - np.cos(np.linspace(0, np.pi, n + 1))) / 2
    powers = np.column_stack([np.sqrt(x), x, x**2, x**3, x**4])
    half = 5 * thickness * powers @ (0.2969, -0.126, -0.3516, 0.2843, -0.1036)
    mean = np.where(x < 0.4, camber / 0.16 * (0.8 * x - x**2), camber / 0.36 * (0.2 + 0.8 * x - x**2))
    return x, mean, half


@case(near(0.04, 0.12, 5.0))
def lift_by_discrete_vortices(design):
    camber, thickness, degrees = design.tolist()
    x, z, half = naca(camber, thickness)
    points = np.stack([x, z], axis=-1)
    chords = np.diff(points, axis=0)
    vortices, controls = points[:-1] + chords / 4, points[:-1] + 3 * chords / 4
    normals = np.fliplr(chords) * [-1, 1]
    normals /= np.linalg.norm(normals, axis=1, keepdims=True)
    influence = np.empty((len(chords),) * 2)
    for i, j in np.ndindex(*influence.shape):
        dx, dz = controls[i] - vortices[j]
        influence[i][j] = np.dot((dz, -dx), normals[i]) / (2 * math.pi * (dx**2 + dz**2))
    alpha = math.radians(degrees)
    circulation = np.linalg.solve(influence, -normals @ [math.cos(alpha), math.sin(alpha)])
    return 2 * circulation.sum() - 3 * np.trapezoid(half, x) ** 2


# Hydrology


class Reservoir:
    __slots__ = ("storage", "rate", "downstream")

    def __init__(self, rate, downstream=None):
        self.storage, self.rate, self.downstream = 0, rate, downstream

    def __iadd__(self, water):
        self.storage += water
        return self

    def release(self):
        flow = self.rate * self.storage
        self.storage -= flow
        if self.downstream is None:
            return flow
        self.downstream += flow
        return self.downstream.release()


@contextmanager
def timed(label, record):
    start = time.perf_counter()
    yield
    record[label] = time.perf_counter() - start


@case(lambda rng: ((40.0, 1.7, 0.4, 0.05), rng.gamma(0.7, 9, 25), rng.uniform(1, 3, 25)))
def rainfall_and_runoff(parameters, rain, gauged):
    capacity, shape, quick_rate, slow_rate = parameters
    quick, slow = Reservoir(quick_rate, Reservoir(quick_rate)), Reservoir(slow_rate)
    soil, flows, timings = 10.0, np.zeros_like(rain), {}
    with timed("simulation", timings):
        for day, fallen in enumerate(rain):
            excess = fallen * min(soil / capacity, 1) ** shape
            soil = max(soil + fallen - excess - 2.0 * soil / capacity, 0)
            quick += 0.7 * excess
            slow += 0.3 * excess
            flows[day] = quick.release() + slow.release()
    log.info("took %(simulation).3f s", timings)
    correlation = np.corrcoef(flows, gauged)[0, 1]
    return math.dist((correlation, flows.std() / gauged.std(), flows.mean() / gauged.mean()), [1] * 3)


# Quantum chemistry


class Gaussian:
    def __init__(self, exponent, centre):
        self.exponent, self.centre = exponent, np.asarray(centre, dtype=float)

    @functools.cached_property
    def norm(self):
        return (2 * self.exponent / np.pi) ** 0.75

    def __mul__(self, other):
        p = self.exponent + other.exponent
        reduced, gap = self.exponent * other.exponent / p, np.sum((self.centre - other.centre) ** 2)
        middle = (self.exponent * self.centre + other.exponent * other.centre) / p
        return p, reduced, gap, middle, self.norm * other.norm * np.exp(-reduced * gap)


def boys(t):
    return 1 - t / 3 if t < 1e-8 else 0.5 * np.sqrt(np.pi / t) * special.erf(np.sqrt(t))


@case(near(2.0, 0.25, 1.4))
def hydrogen_molecule_ion(parameters):
    bond, *exponents = parameters
    nuclei = [(0, 0, 0), (0, 0, bond)]
    basis = [Gaussian(e, nucleus) for nucleus in nuclei for e in exponents]
    overlap, core = np.zeros((2, len(basis), len(basis)))
    for (i, a), (j, b) in itertools.combinations_with_replacement(enumerate(basis), 2):
        p, reduced, gap, middle, factor = a * b
        overlap[i, j] = overlap[j, i] = s = factor * (np.pi / p) ** 1.5
        pull = sum(boys(p * np.sum((middle - nucleus) ** 2)) for nucleus in nuclei)
        core[i, j] = core[j, i] = reduced * (3 - 2 * reduced * gap) * s - 2 * np.pi / p * factor * pull
    inverse = np.linalg.inv(np.linalg.cholesky(overlap))
    return np.linalg.eigvalsh(inverse @ core @ inverse.T).min() + 1 / bond


# Fluid dynamics


VELOCITIES = np.array([(i, j) for i in (0, 1, -1) for j in (0, 1, -1)])
WEIGHTS = np.array([{0: 4 / 9, 1: 1 / 9, 2: 1 / 36}[abs(c).sum()] for c in VELOCITIES])
OPPOSITE = [VELOCITIES.tolist().index((-c).tolist()) for c in VELOCITIES]


def equilibrium(density, velocity):
    along = 3 * np.einsum("qd,dxy->qxy", VELOCITIES, velocity)
    return WEIGHTS[:, None, None] * density * (1 + along + along**2 / 2 - 1.5 * (velocity**2).sum(0))


@case(near(0.05, 1.2))
def lattice_boltzmann_drag(p):
    inflow, omega = p
    solid = np.fromfunction(lambda i, j: (i - 3) ** 2 + (j - 2) ** 2 < 2, (8, 6))
    velocity = np.zeros((2, 8, 6))
    velocity[0] = inflow
    f, drag = equilibrium(1.0, velocity), 0
    for step in range(5):
        density = f.sum(axis=0)
        velocity = np.tensordot(VELOCITIES.T, f, 1) / density
        velocity[:, 0, :] = [[inflow], [0]]
        relaxed = f - omega * (f - equilibrium(density, velocity))
        for q, back in enumerate(OPPOSITE):
            relaxed[q, solid] = f[back, solid]
            drag += 2 * VELOCITIES[q, 0] * f[q][solid].sum()
        for q, shift in enumerate(VELOCITIES):
            f[q] = np.roll(relaxed[q], shift, axis=(0, 1))
        assert not np.isnan(f).any(), f"diverged at step {step}"
    return drag
