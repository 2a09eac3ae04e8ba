"""Programs from computing, statistics and signals, written as their users would write them."""

import collections
import contextlib
import dataclasses
import functools
import heapq
import io
import itertools
import math
import numbers
import operator
from collections.abc import Mapping, Sequence
from fractions import Fraction

import numpy as np
import scipy.signal
import scipy.sparse
from harness import case
from numpy.lib.stride_tricks import sliding_window_view
from numpy.polynomial import Polynomial, legendre
from scipy.special import logsumexp, softmax


def near(*values):
    return lambda rng: (np.array(values) * rng.uniform(0.97, 1.03, len(values)),)


# Graphics


def sphere(centre, radius):
    return lambda p: np.linalg.norm(p - centre) - radius


def box(half):
    def distance(p):
        q = np.abs(p) - half
        return np.linalg.norm(np.maximum(q, 0)) + min(q.max(), 0.0)

    return distance


def blended(*shapes, k=8):
    return lambda p: -logsumexp([-k * shape(p) for shape in shapes]) / k


@case(near(0.4, 0.5, 0.45, 0.8))
def sphere_traced_image(p):
    scene = blended(sphere(np.array([p[0], 0.1, 0]), p[1]), box(np.full(3, p[2])))
    light = np.array([1, p[3], -1]) / math.hypot(1, p[3], 1)
    image = np.zeros((3, 3))
    for (row, column), _ in np.ndenumerate(image):
        point = np.array([0.31 * (column - 1), 0.27 * (row - 1), -2.0])
        for _ in range(6):
            point[2] += scene(point)
        normal = np.array([scene(point + e) - scene(point - e) for e in 1e-2 * np.identity(3)])
        image[row, column] = np.clip(normal @ light / np.sqrt(normal @ normal), 0, 1) ** (1 / 2.2)
    return ((image - 0.5) ** 2).mean()


# Deep learning


class Module:
    def __call__(self, *args):
        return self.forward(*args)

    def parameters(self):
        for value in vars(self).values():
            if isinstance(value, np.ndarray):
                yield value
            elif isinstance(value, list):
                yield from itertools.chain.from_iterable(m.parameters() for m in value)


class Convolution(Module):
    def __init__(self, rng, inputs, outputs):
        self.kernel, self.bias = rng.normal(size=(outputs, inputs, 3, 3)) / 3, rng.normal(size=outputs)

    def forward(self, x):
        windows = sliding_window_view(np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)]), (3, 3), axis=(2, 3))
        self.output = None
        y = np.einsum("nchwij,ocij->nohw", windows, self.kernel, optimize=True) + self.bias[:, None, None]
        y[y < 0] *= 0.1
        n, c, h, w = y.shape
        return y.reshape(n, c, h // 2, 2, w // 2, 2).max(axis=(3, 5))


class Network(Module):
    def __init__(self, rng):
        self.layers, self.calls = [Convolution(rng, 1, 2), Convolution(rng, 2, 3)], 0

    def forward(self, x):
        self.calls += 1
        return functools.reduce(lambda value, layer: layer(value), self.layers, x).squeeze()


@case(lambda rng: (Network(rng), rng.normal(size=(4, 1, 4, 4)), np.array([0, 2, 1, 2])))
def convolutional_classifier(network, images, labels):
    logits = network(images)
    logits -= logits.max(axis=1, keepdims=True)
    chosen = np.take_along_axis(softmax(logits, axis=1), labels[:, None], axis=1)
    accuracy = np.mean(logits.argmax(1) == labels)
    with contextlib.redirect_stdout(io.StringIO()):
        print(f"{accuracy=:.0%}", chosen.round(3).T)
    return -np.log(chosen).mean() + 1e-2 * sum(np.square(w).sum() for w in network.parameters())


# Routing


ROADS = [("a", "b"), ("a", "c"), ("b", "c"), ("b", "d"), ("c", "d"), ("c", "e"), ("d", "e")]


class Graph(Mapping):
    def __init__(self, weighted):
        self._neighbours = collections.defaultdict(dict)
        for (u, v), weight in weighted:
            self._neighbours[u][v] = self._neighbours[v][u] = weight

    def __getitem__(self, node):
        return self._neighbours[node]

    def __iter__(self):
        return iter(self._neighbours)

    def __len__(self):
        return len(self._neighbours)


def shortest(graph, source):
    distance = dict.fromkeys(graph, float("inf"))
    frontier, done = [(0, source)], set()
    while frontier:
        d, node = heapq.heappop(frontier)
        if node not in done:
            done.add(node)
            distance[node] = d
            for neighbour, weight in graph[node].items():
                heapq.heappush(frontier, (d + weight, neighbour))
    return distance


@case(lambda rng: (rng.uniform(1, 4, len(ROADS)).tolist(),))
def efficiency_of_a_road_network(capacities):
    graph = Graph(zip(ROADS, (1 + 0.15 * (3 / c) ** 4 for c in capacities)))
    table = {node: shortest(graph, node) for node in graph.keys()}
    degrees = [sum(edges.values()) for edges in graph.values()]
    return sum(1 / table[u][v] for u, v in itertools.permutations(graph, 2)) / np.median(degrees)


# Robotics


class Quaternion(Sequence):
    def __init__(self, *parts):
        self._parts = parts

    def __getitem__(self, k):
        return self._parts[k]

    def __len__(self):
        return 4

    @classmethod
    def from_rotation(cls, vector):
        angle = np.linalg.norm(vector)
        return cls(np.cos(angle / 2), *(vector * np.sinc(angle / (2 * np.pi)) / 2))

    def __mul__(self, other):
        if isinstance(other, numbers.Real):
            return Quaternion(*(other * part for part in self))
        (s, *u), (t, *v) = self, other
        return Quaternion(s * t - np.dot(u, v), *(np.multiply(s, v) + np.multiply(t, u) + np.cross(u, v)))

    def __invert__(self):
        return Quaternion(self[0], *map(operator.neg, self[1:]))

    def rotate(self, vector):
        return np.array((self * Quaternion(0, *vector) * ~self)[1:])


@case(lambda rng: ((0.05 * rng.normal(size=3), 1.02), rng.normal(size=(6, 3)), rng.normal(size=(6, 3))))
def inertial_dead_reckoning(calibration, gyro, accelerometer):
    bias, scale = calibration
    attitude, (position, velocity) = Quaternion(1, 0, 0, 0), np.zeros((2, 3))
    for rate, force in zip(gyro, accelerometer, strict=True):
        attitude *= Quaternion.from_rotation(0.1 * scale * (rate - bias))
        attitude *= 1 / np.linalg.norm(attitude)
        velocity += 0.1 * (attitude.rotate(force) - [0, 0, 1])
        position += 0.1 * velocity
    return position @ position + math.acos(abs(attitude[0]))


# Audio


def oscillator(frequency, rate=800):
    phase = 0.0
    while True:
        bend = yield math.sin(phase)
        phase = math.fmod(phase + math.tau * (frequency + (bend or 0)) / rate, math.tau)


class Echo:
    def __init__(self, samples, feedback):
        self.line, self.feedback, self.cursor = np.zeros(samples), feedback, itertools.cycle(range(samples))

    def __ror__(self, signal):
        for sample in signal:
            k = next(self.cursor)
            self.line[k] = out = sample + self.feedback * self.line[k]
            yield out


@case(near(110.0, 37.0, 25.0, 0.4, 0.3), tolerance=1e-5)
def synthesiser_patch(patch):
    carrier, modulator = oscillator(patch[0]), oscillator(patch[1])
    next(carrier)
    voice = (carrier.send(patch[2] * m) * 0.98**n for n, m in enumerate(modulator))
    audio = np.fromiter(voice | Echo(7, patch[3]), float, count=64)
    audio = scipy.signal.lfilter([1 - patch[4]], [1, -patch[4]], audio)
    frames = np.array([audio[k : k + 32] * np.hanning(32) for k in range(0, 33, 16)])
    power = abs(np.fft.rfft(frames)) ** 2
    return (power @ np.fft.rfftfreq(32, 1 / 800) / power.sum(-1)).mean()


# Survival analysis


def cohort(rng):
    table = np.zeros(14, dtype=[("months", "f8"), ("died", "?"), ("age", "f4"), ("arm", "U7")])
    table["months"], table["died"] = rng.integers(1, 9, 14), rng.random(14) < 0.7
    table["age"], table["arm"] = rng.normal(60, 8, 14), rng.choice(["placebo", "drug"], 14)
    return np.array([0.03, -0.4]), table


@case(cohort)
def cox_partial_likelihood(beta, table):
    table = np.sort(table, order="months")[::-1]
    design = np.c_[table["age"] - table["age"].mean(), table["arm"] == "drug"]
    risk = np.exp(design.dot(beta))
    at_risk, total = np.add.accumulate(risk), 0.0
    for month in np.unique(table["months"][table["died"]]):
        (tied,) = np.nonzero((table["months"] == month) & table["died"])
        last = np.flatnonzero(table["months"] == month)[-1]
        for rank, k in enumerate(tied):
            share = Fraction(rank, len(tied))
            total += np.log(risk[k]) - np.log(at_risk[last] - share * risk[tied].sum())
    return -total + np.linalg.norm(beta, 1)


# Computer algebra


class Expression:
    def __add__(self, other):
        return Apply(operator.add, (self, other))

    def __mul__(self, other):
        return Apply(operator.mul, (self, other))

    __radd__, __rmul__ = __add__, __mul__


@dataclasses.dataclass(frozen=True)
class Symbol(Expression):
    name: str


@dataclasses.dataclass(frozen=True)
class Apply(Expression):
    function: object
    operands: tuple


@functools.singledispatch
def evaluate(node, **scope):
    return node


@evaluate.register(Symbol)
def _(node, **scope):
    return scope[node.name]


@evaluate.register(Apply)
def _(node, **scope):
    return node.function(*[evaluate(operand, **scope) for operand in node.operands])


@case(near(1.2, 0.7, -0.4))
def constants_of_a_symbolic_regression(c):
    t = Symbol("t")
    formula = c[0] * Apply(np.sin, (t * c[1],)) + t * t * c[2] + 1
    nodes, weights = legendre.leggauss(6)
    target = Polynomial([1, c[0] * c[1], -0.5])
    return weights @ (evaluate(formula, t=nodes) - target(nodes)) ** 2 + target.deriv()(0.5)


# Geometry processing


def clipped(polygon, normal, offset):
    kept = []
    for p, q in zip(polygon, polygon[1:] + polygon[:1]):
        dp, dq = (normal[0] * v[0] + normal[1] * v[1] - offset for v in (p, q))
        if dp <= 0:
            kept.append(p)
        if dp * dq < 0:
            kept.append(tuple(a + dp / (dp - dq) * (b - a) for a, b in zip(p, q)))
    return kept


def area_and_centroid(polygon):
    x, y = np.transpose(polygon)
    cross = x * np.roll(y, -1) - np.roll(x, -1) * y
    area = cross.sum() / 2
    return area, np.array([(v + np.roll(v, -1)) @ cross for v in (x, y)]) / (6 * area)


@case(lambda rng: (rng.uniform(0.1, 0.9, (5, 2)),))
def centroidal_voronoi_energy(sites):
    energy = 0
    for i, site in enumerate(sites):
        cell = [(0, 0), (1, 0), (1, 1), (0, 1)]
        for other in np.delete(sites, i, axis=0):
            cell = clipped(cell, other - site, (other @ other - site @ site) / 2)
        area, centroid = area_and_centroid(cell)
        energy += area * math.dist(site, centroid) ** 2 + (area - 1 / len(sites)) ** 2
    return energy


# Reinforcement learning


class Corridor:
    moves = {"left": -1, "right": +1}

    def __init__(self, length, slip):
        self.length, self.slip = length, slip

    def outcomes(self, state, action):
        for direction, chance in ((1, 1 - self.slip), (-1, self.slip)):
            following = int(np.clip(state + direction * self.moves[action], 0, self.length - 1))
            yield following, chance, float(following == self.length - 1)


@case(lambda rng: ({"logits": rng.normal(size=(4, 2)), "slip": 0.15, "discount": 0.8},))
def value_of_a_policy(p):
    world, policy = Corridor(4, p["slip"]), softmax(p["logits"], axis=-1)
    value = [0] * world.length
    for sweep in range(12):
        for state in reversed(range(world.length)):
            q = [
                sum(chance * (reward + p["discount"] * value[s]) for s, chance, reward in world.outcomes(state, a))
                for a in world.moves
            ]
            value[state] = policy[state] @ q
    rng = np.random.default_rng(0)
    actions = [rng.choice(2, p=row) for row in policy]
    return value[0] + 0.1 * np.log(policy[range(4), actions]).sum()


# Tomography


def projector(size, angles):
    entries = collections.Counter()
    for (a, angle), i, j in itertools.product(enumerate(angles), range(size), range(size)):
        offset = (i - size / 2) * math.cos(angle) + (j - size / 2) * math.sin(angle)
        entries[a * 2 * size + round(offset) + size, i * size + j] += 1.0
    rows, columns = zip(*entries)
    return scipy.sparse.csr_matrix((list(entries.values()), (rows, columns)), shape=(len(angles) * 2 * size, size**2))


def total_variation_step(image, weight):
    dx, dy = np.gradient(image)
    length = np.sqrt(dx**2 + dy**2 + 0.01)
    image += weight * (np.gradient(dx / length, axis=0) + np.gradient(dy / length, axis=1))


@case(lambda rng: ([0.04, 0.02], rng.random((5, 5))))
def unrolled_reconstruction(settings, phantom):
    step, weight = settings
    system = projector(len(phantom), np.deg2rad([0, 50, 100, 140]))
    sinogram, estimate = system @ phantom.ravel(), np.zeros(phantom.size)
    for _ in range(4):
        estimate -= step * system.T.dot(system @ estimate - sinogram)
        total_variation_step(estimate.reshape(phantom.shape), weight)
        estimate.clip(0, None, out=estimate)
    return 10 * math.log10(np.mean((estimate - phantom.flatten()) ** 2))
