"""Adds to a dialect what everyday code is full of: effects, draws, and containers that grow."""

from fuzz.programs import Dialect, alternatives

_VARIABLES = {
    "path": (["[]", "[s]", "[0.0, x[0]]", "[0]"], "0.1 * sum(path)"),
    "rows": (["[]", "[x[:m] * 1]"], "sum(np.sin(row[1]) for row in rows)"),
    "marks": (["[]"], "sum(0.1 * when * what for when, what in marks)"),
    "past": (["deque(maxlen=3)", "deque([0.1, s])"], "0.1 * sum(past)"),
    "bins": (["{}", "defaultdict(float)"], "0.1 * sum(bins.values())"),
}
_HABITS = """path.append(<S>) ; path.append(<Sname>) ; path.extend([<S>, <element>])
    t += path[-1] if path else 0.5 ; r = path.pop() if len(path) > 1 else r
    t += np.array(path + [0.5])[0] ; path[:] = [0.5 * p for p in path]
    rows.append(<H>) ; rows.append(<h>) ; rows.append(<h>.copy())
    u = np.stack(rows)[-1] if rows else u ; u = rows[0] if rows else u
    marks.append((<i>, <S>)) ; past.append(<S>) ; t += past[0] if past else 0.0
    r = past.popleft() if len(past) > 1 else r ; bins[<i> % 3] = bins.get(<i> % 3, 0.0) + <S>
    t += sorted([<S>, <element>, 0.123])[1] ; env.log.append(<S>)
    print(<i>, 'of', n, file=env.out) ; print(f'{<i>:3d} {k}', idx[:2], file=env.out)
    env.logger.info('%d at %s', <i>, 'line') ; env.logger.debug(f"{<Sname>}")
    t += 0.1 * env.rng.normal(0.0, 1 + abs(<Sname>)) ; r *= env.rng.random()
    k = env.rng.integers(m) ; <h>[:] += env.rng.uniform(-1, 1, m) ; env.rng.shuffle(idx)
    t += 0.1 * env.dice.gauss(<Sname>, 1.0) ; k = env.dice.randrange(m)"""
_CALLS = """t += np.interp(<S>, np.arange(m) * 0.37 - 1.03, <h>) ; t += np.polyval(<h>[:3], <S>)
    u = np.pad(<h>, 1, 'edge')[2:] ; P = np.triu(<G>) ; u = np.gradient(<H>) ; r += np.median(<h>)
    u = np.fft.irfft(np.fft.rfft(<H>), m) ; u = np.convolve(<h>, <l>[:3], 'same')
    r += np.cross(<h>[:3], <l>[:3])[1]
    t += np.linalg.eigvalsh(<g> @ <g>.T + np.diag([0, 9]))[1]"""

# Objects, lists and arrays that are changed through a list. `<k>` is a place in one of those.
_SHARED_VARIABLES = {
    "beads": (
        [
            "[Bead(x[e % m] * 0.5, M[0] * (e / 16)) for e in range(20)]",
            "[Bead(s, np.zeros(m), 'ab'[e % 2]) for e in range(n + 4)]",
            "[Bead(0.0, x[:m] + e / 8) for e in range(4)]",
            "[Bead(s * e, M[e % 2]) for e in range(n + 4)]",
            "[Bead(s, np.ones(m))] * (m + 1)",
        ],
        "0.1 * sum([e.q + e.v[0] * e.v[1] for e in beads])",
    ),
    "one": (["Bead(s, x[:m] * 0.5)"], "one.q + one.v[0]"),
    "grid": (
        [
            "[[0.0] * (n + 3) for _ in range(n + 4)]",
            "[[s * e, x[1], 0] for e in range(20)]",
            "[[x[e % 3] for e in range(3 + c)] for c in range(m + 1)]",
            "[[s] * 3] * 4",
        ],
        "0.1 * sum([e[0] + e[-1] * e[1] for e in grid])",
    ),
    "line": (["[s, 0.5, x[0]]", "[0.0] * (n + 3)"], "line[0] + line[-1]"),
    "cells": (
        ["[np.zeros(m) for _ in range(n + 4)]", "[x[:m] * e for e in range(5)]", "[x[:m] * 1] * 4"],
        "0.1 * sum([e[0] * e[1] for e in cells])",
    ),
    "dots": (["[{'q': s * e, 'p': 0.0} for e in range(n + 4)]"], "dots[1]['q'] * dots[2]['p']"),
    "seen": (["set()", "{1, 2}"], "0.1 * len(seen)"),
}
_SHARED = {
    "k": "<i> % 4 ; 1 ; (<i> + 1) % 4 ; -1 ; idx[1] % 4 ; 0",
    "bead": "beads[<k>] ; beads[<k>] ; one ; (beads[<k>] if <test> else one)",
    "line": "grid[<k>] ; grid[<k>] ; line",
    "habit": """<bead>.q = <S> ; <bead>.q += 0.25 * <bead>.q ; <bead>.kick(<Sname>)
        <bead>.v += 0.25 * <h> ; <bead>.v[1] <op> <S> ; <bead>.v = <H> ; <bead>.v = <h>
        <bead>.v = 0.5 * <bead>.v + u ; <bead>.v = <bead>.v ; u = <bead>.v ; u = <bead>.v * 1
        t += <bead>.q * <bead>.v[0] ; one = <bead> ; beads[<k>] = <bead> ; beads.reverse()
        beads.append(Bead(<S>, <H>, 'b')) ; beads.append(<bead>) ; one = copy.deepcopy(<bead>)
        one = copy.copy(<bead>) ; t += 0.5 * (<bead> is <bead>) ; r += <bead>.kind == 'b'
        beads[1:][<k> % 2].q = <Sname> ; <line>[<i> % 3] <op> <S> ; <line>[-1] = <line>[1]
        <line>.append(<S>) ; t += <line>[<i> % 2] * 0.5 ; line = <line> ; line = <line>[:]
        grid[<k>] = <line> ; grid.append([<S>, t, 1.0]) ; grid.append(<line> + [r])
        <line>.insert(<k>, <Sname>) ; r = <line>.pop(<k>) if len(<line>) > 9 else r
        t += 0.1 * sum(<line>[1:]) ; <line>.reverse() ; grid[0], grid[<k>] = grid[<k>], grid[0]
        cells[<k>][<j> % m] <op> <S> ; cells[<k>] += <h> ; cells[<k>] = <H> ; cells[<k>] = <h>
        u = cells[<k>] ; cells.append(<H>) ; cells[<k>] = cells[<k>] ; t += cells[<k>][1]
        dots[<k>]['p'] += dots[<k>]['q'] * <Sname> ; dots[<k>] = dots[<k>] ; seen.add(<i> % 5)
        seen.discard(<k>) ; t += 0.25 * (<k> in seen) ; t += BONDS.get((<k>, <i>), 0.5) * r
        t += sum([x[e] for e in LINKS[<k>]])""",
}


def with_sharing(dialect):
    grammar = dialect.grammar | alternatives(_SHARED)
    return Dialect(dialect.variables | _SHARED_VARIABLES, grammar, dialect.last_terms)


def with_habits(dialect, calls=True):
    """Without `calls` there are none of the library's functions that may round otherwise."""
    habits = alternatives({"habit": f"{_HABITS} ; {_CALLS}" if calls else _HABITS})
    return Dialect(dialect.variables | _VARIABLES, dialect.grammar | habits, dialect.last_terms)
