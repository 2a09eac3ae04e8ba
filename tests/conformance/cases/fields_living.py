"""Programs from the life and social sciences, written as their users would write them."""

import bisect
import copy
import csv
import datetime
import functools
import heapq
import io
import itertools
import json
import math
import operator
import random
import statistics
from collections import Counter, defaultdict, deque
from dataclasses import asdict, dataclass, field, fields
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import scipy.linalg
import scipy.special
import scipy.stats
from harness import case


def near(*values):
    return lambda rng: (np.array(values) * rng.uniform(0.97, 1.03, len(values)),)


# Phylogenetics


@dataclass
class Clade:
    length: float
    sequence: str = ""
    children: list = field(default_factory=list)

    def postorder(self):
        for child in self.children:
            yield from child.postorder()
        yield self


def primates(rng):
    apes = Clade(0.1, children=[Clade(0.05 + 0.1 * rng.random(), "ACGTTA"), Clade(0.08, "ACGTCA")])
    return (SimpleNamespace(kappa=2.0, root=Clade(0.0, children=[apes, Clade(0.3, "ATGACA")])),)


@case(primates)
def likelihood_of_a_tree(model):
    rates = np.ones((4, 4))
    for a, b in ("AG", "CT"):
        i, j = "ACGT".index(a), "ACGT".index(b)
        rates[i, j] = rates[j, i] = model.kappa
    np.fill_diagonal(rates, 0)
    rates[np.diag_indices(4)] = -rates.sum(axis=1)
    partial = {}
    for node in model.root.postorder():
        if node.sequence:
            partial[id(node)] = np.eye(4)[["ACGT".index(base) for base in node.sequence]]
        else:
            messages = [partial.pop(id(c)) @ scipy.linalg.expm(rates * c.length) for c in node.children]
            partial[id(node)] = np.prod(messages, axis=0)
    return -np.log(partial[id(model.root)].mean(axis=1)).sum()


# Sequence alignment


def soft_maximum(*scores):
    top = max(scores)
    return top + math.log(sum(math.exp(score - top) for score in scores))


@case(lambda rng: ({"match": 2.0, "mismatch": -1.1 + 0.1 * rng.random(), "gap": {"open": -2.3, "extend": -0.4}},))
def alignment_partition_function(scores, first="GATTACA", second="GCATGC"):
    gap = scores["gap"]

    @functools.lru_cache(maxsize=None)
    def best(i, j, in_gap):
        if i == len(first) or j == len(second):
            left = len(first) - i + len(second) - j
            return gap["extend"] * left + (gap["open"] if left and not in_gap else 0)
        cost = gap["extend" if in_gap else "open"]
        pair = scores["match"] if first[i] == second[j] else scores["mismatch"]
        return soft_maximum(
            pair + best(i + 1, j + 1, False),
            cost + best(i + 1, j, True),
            cost + best(i, j + 1, True),
        )

    return best(0, 0, False)


# Pharmacokinetics


RECORDS = """time,dose,level
0,100,
1.5,,2.9
4,,2.2
6,50,
7.5,,2.6
12,,1.1
"""


class Patient:
    def __init__(self, absorption, clearance, volume):
        self.ka, self.ke, self.volume = absorption, clearance / volume, volume
        self.gut = self.plasma = self.clock = 0

    def advance_to(self, t):
        dt, self.clock = t - self.clock, t
        absorbed, eliminated = math.exp(-self.ka * dt), math.exp(-self.ke * dt)
        self.plasma *= eliminated
        self.plasma += self.gut * self.ka / (self.ka - self.ke) * (eliminated - absorbed)
        self.gut *= absorbed

    concentration = property(lambda self: self.plasma / self.volume)


@case(near(0.2, 1.3, 3.2, -1.5))
def dosing_records(log_parameters):
    *physiology, sigma = map(math.exp, log_parameters)
    patient, loss = Patient(*physiology), 0
    for row in csv.DictReader(io.StringIO(RECORDS)):
        patient.advance_to(float(row["time"]))
        if row["dose"]:
            patient.gut += float(row["dose"])
        else:
            loss -= scipy.stats.norm.logpdf(np.log(float(row["level"])), np.log(patient.concentration), sigma)
    return loss


# Epidemiology


class Compartments(NamedTuple):
    susceptible: np.ndarray
    infected: np.ndarray
    recovered: np.ndarray


def epidemic(state, contacts, beta, recovery, delay=3):
    incubating = deque([np.zeros(2)] * delay)
    for day in itertools.count():
        force = beta(day) * contacts @ (state.infected / sum(state))
        exposed = state.susceptible * -np.expm1(-force)
        incubating.append(exposed)
        healed = recovery * state.infected
        state = Compartments(
            state.susceptible - exposed,
            state.infected + incubating.popleft() - healed,
            state.recovered + healed,
        )
        yield exposed.sum()


@case(near(0.3, 0.12, 0.2, 8.0))
def cases_under_a_lockdown(p):
    start = Compartments(np.array([900.0, 600.0]), np.array([p[3], 1]), np.zeros(2))
    contacts = np.array(json.loads("[[3.0, 1.0], [1.0, 1.5]]"))
    beta = functools.partial(np.interp, xp=[5.5, 10.5], fp=p[:2])
    daily = list(itertools.islice(epidemic(start, contacts, beta, p[2]), 14))
    reported = np.array([4, 6, 5, 7, 9, 12, 14, 13, 15, 14, 12, 13, 11, 12])
    return -scipy.stats.poisson.logpmf(reported, daily).sum()


# Neuroscience


class Gate:
    def __init__(self, opening, closing, power):
        self.__dict__.update(opening=opening, closing=closing, power=power)
        self.value = opening(-65.0) / (opening(-65.0) + closing(-65.0))

    def __call__(self, v, dt):
        self.value += dt * (self.opening(v) * (1 - self.value) - self.closing(v) * self.value)
        return self.value**self.power


@case(lambda rng: (dict(Na=120.0, K=36.0 + rng.random(), leak=0.3),), tolerance=1e-5)
def hodgkin_huxley_neuron(conductance):
    m = Gate(lambda v: 1 / scipy.special.exprel(-(v + 40) / 10), lambda v: 4 * np.exp(-(v + 65) / 18), 3)
    h = Gate(lambda v: 0.07 * np.exp(-(v + 65) / 20), lambda v: scipy.special.expit((v + 35) / 10), 1)
    n = Gate(lambda v: 0.01 * (v + 55) / -np.expm1(-(v + 55) / 10), lambda v: np.exp(-(v + 65) / 80) / 8, 4)
    channels = {"Na": (50, [m, h]), "K": (-77, [n]), "leak": (-54.4, [])}
    dt, trace = 0.025, [-65.0]
    while len(trace) < 120:
        v = trace[-1]
        current = 15 - sum(
            conductance[name] * math.prod(gate(v, dt) for gate in gates) * (v - reversal)
            for name, (reversal, gates) in channels.items()
        )
        trace.append(v + dt * current)
    crossing = next(k for k, (a, b) in enumerate(zip(trace, trace[1:])) if a < 0 <= b)
    return dt * (crossing - trace[crossing] / (trace[crossing + 1] - trace[crossing]))


# Ecology


@dataclass
class Tree:
    species: str
    height: float
    position: complex


@case(near(0.6, 0.9, 0.15))
def forest_gap_model(p):
    rng = random.Random(4)
    growth = {"oak": p[0], "birch": p[1]}
    stand = [Tree(rng.choice(list(growth)), rng.uniform(1, 9), complex(rng.random(), rng.random())) for _ in range(7)]
    for year in range(4):
        previous = copy.deepcopy(stand)
        previous.sort(key=operator.attrgetter("height"), reverse=True)
        for tree in stand:
            taller = itertools.takewhile(lambda other: other.height > tree.height, previous)
            shade = sum(other.height * math.exp(-4 * abs(other.position - tree.position)) for other in taller)
            tree.height += growth[tree.species] * math.exp(-p[2] * shade) * rng.lognormvariate(0, p[2])
        stand = [tree for tree in stand if rng.random() > 0.05]
    biomass = Counter()
    for tree in stand:
        biomass[tree.species] += tree.height**2.5
    shares = [mass / biomass.total() for mass in biomass.values()]
    return -sum(s * math.log(s) for s in shares) + statistics.stdev(tree.height for tree in stand)


# Fixed income


class Curve:
    def __init__(self):
        self.times, self.logs = [0.0], [0.0]

    def __setitem__(self, t, discount):
        place = bisect.bisect(self.times, t)
        self.times.insert(place, t)
        self.logs.insert(place, math.log(discount))

    def __getitem__(self, t):
        k = min(bisect.bisect_right(self.times, t), len(self.times) - 1)
        (t0, t1), (y0, y1) = self.times[k - 1 : k + 1], self.logs[k - 1 : k + 1]
        return math.exp(y0 + (y1 - y0) * (t - t0) / (t1 - t0))


@case(lambda rng: ({"1Y": 0.031, "2Y": 0.034 + 0.001 * rng.random(), "3Y": 0.036, "4Y": 0.037},))
def bond_on_a_bootstrapped_curve(quotes):
    curve = Curve()
    for tenor, rate in sorted(quotes.items()):
        years = int(tenor.rstrip("Y"))
        annuity = sum(curve[t] for t in range(1, years))
        curve[years] = (1 - rate * annuity) / (1 + rate)
    today = datetime.date(2024, 3, 1)
    flows = {datetime.date(year, month, 15): 2.5 for year in range(2024, 2028) for month in (6, 12)}
    flows[max(flows)] += 100
    price = sum(amount * curve[(date - today) / datetime.timedelta(days=365)] for date, amount in flows.items())
    report = "price: {:>10,.4f}".format(price)
    assert report.startswith("price")
    return price


# Macroeconomics


@dataclass(slots=True)
class Economy:
    patience: float = 0.9
    aversion: float = 2.0
    interest: float = 0.04
    states: int = 12


@case(lambda rng: (Economy(interest=0.03 + 0.02 * rng.random()),))
def savings_by_endogenous_grid(economy):
    beta, gamma, r, n = (getattr(economy, f.name) for f in fields(economy))
    assets, income = np.linspace(0, 2, n) ** 2, np.array([0.5, 1.5])
    transition = np.array([[0.8, 0.2], [0.3, 0.7]])
    cash = (1 + r) * assets + income[:, np.newaxis]
    consumption = cash.copy()
    for _ in range(15):
        wanted = (beta * (1 + r) * transition @ consumption**-gamma) ** (-1 / gamma)
        updated = np.empty_like(consumption)
        for z in range(2):
            updated[z] = np.interp(cash[z], wanted[z] + assets, wanted[z])
        np.minimum(updated, cash, out=updated)
        error, consumption = np.max(abs(updated - consumption)), updated
        if error < 1e-12:
            break
    penalty = sum(v**2 for v in asdict(economy).values() if isinstance(v, float))
    return np.average(consumption, weights=np.exp(-cash)) + 0.01 * penalty


# Queueing


@dataclass(order=True)
class Event:
    time: float
    action: object = field(compare=False)


class Clinic:
    def __init__(self, service_time):
        self.service_time, self.rng = service_time, np.random.default_rng(11)
        self.now, self.agenda, self.waiting, self.waits, self.busy = 0.0, [], deque(), [], False

    def after(self, delay, action):
        heapq.heappush(self.agenda, Event(self.now + delay, action))

    def arrive(self):
        self.waiting.append(self.now)
        if not self.busy:
            self.serve()

    def serve(self):
        self.busy = bool(self.waiting)
        if self.busy:
            self.waits.append(self.now - self.waiting.popleft())
            self.after(self.rng.exponential(self.service_time), self.serve)


@case(near(1.0, 0.9, 0.1))
def waits_in_a_clinic(p):
    clinic = Clinic(p[1])
    for arrival in itertools.accumulate(p[0] + p[2] * k for k in range(10)):
        clinic.after(arrival, clinic.arrive)
    while clinic.agenda:
        event = heapq.heappop(clinic.agenda)
        clinic.now = event.time
        event.action()
    return statistics.fmean(clinic.waits) + 0.1 * clinic.now


# Linguistics


GRAMMAR = ["S NP VP", "NP NP PP", "VP V NP", "VP VP PP", "PP P NP", "NP she", "NP fish", "NP forks", "V eats", "P with"]


@case(lambda rng: (rng.normal(size=len(GRAMMAR)),))
def inside_probability_of_a_sentence(logits):
    rules = sorted(zip(map(str.split, GRAMMAR), np.exp(logits)), key=lambda rule: rule[0][0])
    probability = {}
    for head, group in itertools.groupby(rules, key=lambda rule: rule[0][0]):
        symbols, weights = zip(*group)
        probability.update({tuple(s): w / sum(weights) for s, w in zip(symbols, weights)})
    words = "she eats fish with forks".split()
    chart = defaultdict(lambda: defaultdict(float))
    for width in range(1, len(words) + 1):
        for start in range(len(words) - width + 1):
            end = start + width
            for rule, p in probability.items():
                match rule:
                    case head, word if width == 1 and word == words[start]:
                        chart[start, end][head] = p
                    case head, left, right:
                        for split in range(start + 1, end):
                            chart[start, end][head] += p * chart[start, split][left] * chart[split, end][right]
    return -math.log2(chart[0, len(words)]["S"])
