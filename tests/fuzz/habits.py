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


def with_habits(dialect, calls=True):
    """Without `calls` there are none of the library's functions that may round otherwise."""
    habits = alternatives({"habit": f"{_HABITS} ; {_CALLS}" if calls else _HABITS})
    return Dialect(dialect.variables | _VARIABLES, dialect.grammar | habits, dialect.last_terms)
