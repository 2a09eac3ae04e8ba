import bisect
import collections
import copy
import functools
import heapq
import itertools
import math
import operator
import random
import statistics
import types

import numpy as np
from tape.verdicts import refused, right


def score(items):
    return sum(math.sin(k + item) for k, item in enumerate(items))


@right
def test_list_methods(x):
    items = list(x)
    items += [x[0] * x[1]]
    items *= 2
    items.remove(items[1])
    items.insert(items.index(items[2]), x[2] ** 2 * items.count(items[0]))
    items[::4] = x[:3] * 2
    items.sort(key=lambda v: -v * x[0], reverse=True)
    other = items.copy()
    items.clear()
    return score(other) + (other[0] in other) + (other < other[::-1]) + len(items)


@right
def test_list_plus_equals_array_is_an_array(x):
    items = [x[0], 2.0]
    items += x[2:]
    twice = [x[1]]
    twice *= np.int64(2)
    return score(items) + score(twice) + score([x[0], x[1]] * x[2:]) + score(x[:2] - (x[3], 1))


@right
def test_dict_methods(x):
    table = dict(np.array([[1.0, 2.0], [3.0, 4.0]]) * [1, 0] + x[:2, None] * [0, 1])
    table |= {"a": x[2]}
    table = table | dict.fromkeys("bc", x[3] ** 2)
    table.update([("d", x[0] * x[1])], e=x[1])
    last = table.popitem()[1]
    del table["b"]
    view = types.MappingProxyType(table)
    both = table.keys() & {"a", "z"}
    return score(reversed(table.values())) + last * view["a"] * view.get("d") + len(both)


@right
def test_sets(x):
    found = {x[0], x[1] * 2}
    found.add(x[2] ** 2)
    found |= set(x[3:] * 3)
    found.update(x * 5)
    found.discard(max(found))
    found = frozenset(found).union([x[0] + 7]) - {min(found)}
    return score(sorted(found))


@right
def test_deque_methods(x):
    line = collections.deque(x * 2, maxlen=6)
    line.extendleft(x[:2])
    line.extend(v**2 for v in x[2:])
    line.reverse()
    line.remove(line[2])
    line.insert(1, x[0] * x[3])
    line[0] = line[-1] * line.index(line[3])
    del line[2]
    line += [x[1]]
    return score(line.copy()) + score(reversed(line)) + np.sum(np.array(line) ** 2)


@right
def test_ordered_and_default_dicts(x):
    ordered = collections.OrderedDict(zip("abc", x, strict=False), d=x[3] ** 2)
    ordered.move_to_end("a")
    ordered.setdefault("e", x[0] * x[1])
    first = ordered.popitem(last=False)[1] * ordered.pop("c")
    lazy = collections.defaultdict(lambda: 3 * x[2], {"given": x[0]})
    nested = collections.defaultdict(lambda: collections.defaultdict(list))
    nested[1][2].append(lazy["new"] * lazy["given"])
    return first + score(ordered.copy().values()) + nested[1][2][0]


@right
def test_counter_chain_map_and_user_containers(x):
    counts = collections.Counter(a=x[0], b=x[1])
    counts.update({"a": x[2] ** 2})
    counts["c"] += x[3]
    counts = counts + collections.Counter("aab")
    layers = collections.ChainMap({"k": x[0]}, collections.UserDict(j=x[1] * x[2]))
    items = collections.UserList([x[3], layers["j"]]) * 2
    top = counts.most_common(2)
    return counts.total() * top[1][1] + score(items) + score({**layers}.values())


class Doubling(collections.OrderedDict):
    def __setitem__(self, key, value):
        super().__setitem__(key, 2 * value)


class Squares(dict):
    def __missing__(self, key):
        return self["base"] ** key


class Stack(list):
    def top(self):
        return self[-1] * len(self)


@right
def test_subclasses_of_containers(x):
    doubling = Doubling(a=x[0])
    doubling.update(b=x[1])
    stack = Stack(x)
    stack.append(x[2] * x[0])
    return score(doubling.values()) + Squares(base=x[3])[3] + stack.top() + score(stack + stack)


@right
def test_itertools_that_select(x):
    first, second = itertools.tee(x)
    groups = itertools.groupby(x, key=lambda v: v > 0.8)
    return (
        score(itertools.islice(itertools.cycle(first), 1, 7))
        + score(a * b for a, b in itertools.pairwise(second))
        + score(a - b for a, b in itertools.permutations(x, 2))
        + score(a * b for a, b in itertools.combinations_with_replacement(iterable=x, r=2))
        + score(a * b for a, b in itertools.zip_longest(x, x[2:], fillvalue=x[0] ** 2))
        + score(itertools.compress(x, [1, 0, 1, 1]))
        + score(itertools.dropwhile(lambda v: v < 1, x))
        + score(itertools.takewhile(lambda v: v < 1, x))
        + score(itertools.filterfalse(lambda v: v < 1, x))
        + score(itertools.repeat(x[1], 2))
        + score(itertools.chain.from_iterable(x.reshape(2, 2)))
        + score(sum(group) ** 2 for _, group in groups)
    )


@right
def test_itertools_that_compute(x):
    return (
        score(itertools.accumulate(x, operator.mul, initial=x[0]))
        + score(itertools.accumulate(x, func=max))
        + score(itertools.islice(itertools.count(x[0], x[1]), 4))
        + score(itertools.starmap(math.hypot, x.reshape(2, 2)))
    )


@right
def test_iter_with_a_sentinel(x):
    pending = [None, x[0], x[1]]
    return score(iter(lambda: pending[-1] and pending.pop() * x[2], None))


@right
def test_folds(x):
    mixed = sum([x[0], 2, x[:2], x[3]], x[1])
    return math.fsum(x) * math.prod(iter(x), start=x[0]) + score(mixed) + sum([(x[1],)], ())[0]


@right
def test_extremes(x):
    nothing = max([], default=x[0] ** 2)
    return nothing * min(x[1:]) + max(x[0], 2 * x[2], key=lambda v: v * v) + min(x, key=None)


@right
def test_operator_module(x):
    holder = types.SimpleNamespace(a=types.SimpleNamespace(b=x[0] * x[1]))
    first, last = operator.itemgetter(0, -1)(x)
    return (
        operator.attrgetter("a.b")(holder) * first
        + operator.methodcaller("sum", axis=0)(x) * last
        + operator.attrgetter("imag")(x[2] * 1j)
        + score(operator.concat([x[0]], [x[1]]))
        + operator.call(math.sin, x[3]) * operator.indexOf(x, x[2])
    )


@right
def test_pow_divmod_and_round(x):
    whole, rest = divmod(x[1] * 3, x[2])
    return (
        pow(x[0], x[1]) * pow(3, 4, 5) + pow(base=x[2], exp=2) + whole * rest + round(x[3]) * x[0]
    )


@functools.singledispatch
def weight(value):
    return value**2


@weight.register
def _(value: list):
    return sum(map(weight, value))


@right
def test_functools(x):
    @functools.singledispatch
    def size(value):
        return value * x[0]

    @size.register
    def _(value: tuple):
        return size(value[0]) ** 2

    order = functools.cmp_to_key(lambda a, b: math.cos(a * x[1]) - math.cos(b * x[1]))
    return weight([x[0], [x[1]]]) + size((x[2],)) + score(sorted(x, key=order)) + max(x, key=order)


@right
def test_cache_made_inside_the_call(x):
    @functools.lru_cache(maxsize=None)  # noqa: UP033
    def paths(i, j):
        return x[i] if not i * j else x[j] * paths(i - 1, j) + math.sin(paths(i, j - 1))

    @functools.cache
    def power(n):
        return 1.0 if not n else x[0] * power(n - 1)

    return paths(3, 3) + power(4) * paths.cache_info().hits


@refused("cached")
def test_cache_keyed_by_an_active_value(x):
    square = functools.cache(lambda v: v * v)
    return square(0.6) + square(x[0])


@right
def test_heaps(x):
    heap = [(v * v, k) for k, v in enumerate(x)]
    heapq.heapify(heap)
    heapq.heappush(heap, (x[0] * x[1], 9))
    first = heapq.heappushpop(heap, (x[1] + x[2], 8))[0] * heapq.heapreplace(heap, (x[3], 7))[0]
    merged = heapq.merge(sorted(x), sorted(2 * x))
    best = heapq.nlargest(2, x) + heapq.nsmallest(3, iter(x), key=math.cos)
    return first * heapq.heappop(heap)[0] + score(merged) + score(best)


@right
def test_bisect(x):
    items = []
    for value in x:
        bisect.insort(items, value, key=lambda v: -v)
    grid = np.cumsum(x)
    return score(items) + grid[bisect.bisect(grid, 2.5)] * bisect.bisect_left(grid, x[1], 1, 3)


class Settings:
    __slots__ = ("gain", "table")


@right
def test_copies(x):
    settings = Settings()
    settings.gain, settings.table = x[0], collections.deque([x * 2, {"k": {x[1]}}])
    deep, shallow = copy.deepcopy(settings), copy.copy(settings)
    deep.table[0][1] *= deep.gain
    shallow.table[0][2] *= x[3]
    others = copy.deepcopy([collections.OrderedDict(a=x[2]), collections.defaultdict(int, b=x[3])])
    holder = copy.deepcopy(types.SimpleNamespace(v=copy.copy(x)))
    total = score(deep.table[0]) + score(settings.table[0]) + score(deep.table[1]["k"])
    return total + others[0]["a"] * others[1]["b"] + score(holder.v)


@right
def test_random_module(x):
    rng, items = random.Random(3), list(x)
    rng.shuffle(items)
    draws = [rng.gauss(x[0], x[1]), rng.uniform(x[2], 5), rng.expovariate(x[3]), rng.choice(items)]
    return score(items) + score(draws) + score(rng.sample(items, 2)) + rng.random() * x[0]


@right
def test_statistics(x):
    items = x.tolist()
    spread = statistics.stdev(items) + statistics.pvariance(items) + statistics.variance(items)
    return statistics.mean(items) * statistics.fmean(x) + spread + statistics.pstdev(items)


def rate(memo, temperature):
    if temperature not in memo:
        memo[temperature] = math.exp(-1 / temperature)
    return memo[temperature]


@right
def test_memo_hit_by_the_same_variable(x):
    memo, t = {}, x[0]
    return rate(memo, t) * rate(memo, t) + rate(memo, 2.0)


@refused("key")
def test_memo_filled_by_a_constant(x):
    memo = {}
    return rate(memo, 0.6) + rate(memo, x[0])


@refused("key")
def test_memo_hit_by_a_constant(x):
    memo = {}
    return rate(memo, x[0]) + rate(memo, 0.6)


@refused("key")
def test_memo_keyed_by_text(x):
    memo = {str(6 / 10): math.sin(0.6)}
    return memo.get(str(x[0]), 0.0)


@refused("key")
def test_membership_in_a_memo(x):
    return x[1] if (1, x[0]) in {(1, 0.6): None} else x[2]


@right
def test_deep_copy_of_a_constant_array_after_an_active_one(x):
    first, second = copy.deepcopy([x * x, np.arange(4.0)])
    return first @ second
