"""Programs whose every bit is settled, and their comparison with the plain call.

They use only what machine code must compute exactly as Python does, so no float is summed by NumPy.
Their numbers are often equal, zero or whole, of several types, and meet thresholds.
"""

import warnings

import numpy as np
from fuzz.judge import Rereads, everything_fused, imported, outcome_of
from fuzz.library import Box
from fuzz.oracle import ARGNUMS, Mismatch, furnish, outputs_of, state_of
from fuzz.programs import SMOOTH, Dialect, alternatives

import adcompiler as ad

_VARIABLES = {
    "a": (["x * 0.1", "np.zeros(2 * m)", "x.copy()", "x", "w + 0.0", "x * env.single"], "a[1]"),
    "b": (["np.ones(2 * m)", "w * s", "x[::-1]", "env.single * 3", "np.full(2 * m, 0.1)"], "b[0]"),
    "u": (["M[0] * s", "np.zeros(m)", "x[:m]", "M[0] - M[1]", "np.zeros(m, np.float32)"], "u[2]"),
    "P": (
        ["M * 0.7", "np.zeros((2, m))", "M", "M.copy()", "np.copy(M)", "env.tall.T * s"],
        "P[1, 1]",
    ),
    "t": (["0", "0.0", "s * 0.5", "0.1", "x[1]", "1", "env.single[0]"], "t"),
    "r": (["0", "s", "0.0", "1", "M[1, 0]", "True", "idx[0]"], "0.7 * r"),
    "k": (["0", "1", "n % m", "idx[1]"], None),
    "q": (["0", "150", "env.bytes[0]", "-7", "env.signed[1]"], "q"),
    "z": (["0", "1j", "0.5", "s + 0.1j", "env.z[0]"], "z.real"),
    "mask": (["w > 0", "x >= 0.1", "idx % 2 == 0"], None),
    "box": (["Box(x * w, s)", "Box(np.ones(2 * m), 0)"], "box.energy"),
    "d": (["{'v': x + w, 's': 0}"], "d['v'][0] * d['s']"),
    "both": (["[x * s, -x]", "[np.zeros(2 * m), w]"], "both[0][1]"),
}
_GRAMMAR = {
    "c": "0.1 ; 2 ; 0 ; 0.0 ; 1.0 ; 0.3 ; -1 ; 3 ; 0.5 ; -0.7",
    "I": """<i> ; q ; k ; env.bytes[<j>] ; env.signed[<j>] ; idx[<j>] ; 3 ; -5 ; (<I> + <I>)
        (<I> * <I>) ; (<I> - 100) ; max(env.bytes[<j>], 150) ; min(<I>, 2) ; <I> // 3 ; <I> % -4
        np.fmod(<I>, 5) ; int(<S>) ; round(<S>) ; math.floor(<S> * 10) ; abs(<I>) ; (<I> >> 1)
        (<I> & 6) ; (1 << <i> % 5) ; (<I> if <test> else <I>) ; np.sign(<I>) ; <I> ** 2
        np.sum(env.bytes) ; np.argmax(<h>) ; np.sum(<l> > <Sname>) ; np.int32(<I>)""",
    "S": """<Sname> ; <element> ; <element> ; <Sname> ; <c> ; <S> * <S> ; <element> * <Sname>
        (<S> + <S>) ; (<S> - <S>) ; (<S> * <S> + <S>) ; (<S> + <S> + <S>) ; <I> ; abs(<S>)
        -<Sname> ; (<element> * s - <element> * s)
        (x[<i> % m] * <Sname> - x[<i> % m] * <Sname>) ; <S> / 3 ; <S> / (1 + abs(<S>))
        np.sqrt(abs(<S>)) ; math.sqrt(abs(<S>)) ; max(<S>, <S>) ; min(<S>, 0) ; max(<S>, 0.0)
        (<S> if <test> else <S>) ; float(<S>) ; np.float32(<S>) ; env.single[<j>] ; <S> % 0.3
        <S> // 0.1 ; np.fmod(<S>, 0.2) ; np.floor(<S>) ; np.sign(<S>) ; 0.1 * <i> ; np.sin(<S>)
        math.cos(<S>) ; np.tanh(<S>) ; np.exp(-abs(<S>)) ; math.atan2(<S>, <S>)
        np.maximum(<S>, <S>) ; first_above(<h>, <S>) ; sum(squares(<h>)) ; (<l>.max() + 0.0)
        sum(p * 0.1 for p in range(n)) ; <I> / 7 ; (<Z>).real ; (<Z>).imag ; abs(<Z>)
        round(<S>, 1) ; np.cumsum(<h>)[-1] ; np.prod(<h>[:3]) ; np.abs(<Sname>) ; (<test>) * <S>
        np.rint(<S>)""",
    "Z": """z ; env.z[<j>] ; (<S> + 1j * <S>) ; <Z> * <Z> ; (<Z> + <Z>) ; <Z> / (3 + <S> * 1j)
        np.conj(<Z>) ; np.tanh(env.z[<j>] * <S>) ; np.sqrt(<Z> + 0j) ; np.exp(1j * <S>) ; -z""",
    "L": """<l> ; <l> * <Sname> ; <l> * <l> ; (<L> + <L>) ; (<L> - <S>) ; (<l> * s - <l> * s)
        -<l> ; (<L> * <L> + <L>) ; <c> * <l> ; <l> ** 2 ; <l>[idx]
        np.where(<l> > <Sname>, <L>, <S>) ; np.concatenate((<H>, <H>)) ; np.roll(<l>, 1)
        np.cumsum(<l>) ; (<G>).flatten() ; <L> / 3 ; np.maximum(<L>, <L>) ; np.full(2 * m, <S>)
        np.zeros_like(<l>) ; <l> * mask ; env.single * <S> ; <L> % 0.3 ; np.abs(<L>) ** 0.5
        env.bytes * <c> ; (env.bytes + 100) * 0.1 ; np.floor(<L>) ; np.fmod(env.signed, 5) * 1.0
        (<L>).astype(np.float32) ; np.arctan(<l> * 1) ; np.hypot(<l>, <S>)
        np.linspace(0, 1, 2 * m) ; np.sign(<L>) ; (env.z / (2 + 1j * <l>)).real""",
    "H": """<h> ; <h> * <Sname> ; <h> * <h> ; (<H> + <H>) ; (<H> - <H>) ; -<h> ; <l>[idx[:m]]
        np.abs(<H>) ; np.clip(<H>, -0.3, 0.5) ; (np.max(<g>, axis=0) + 0.0) ; np.diff(<l>)[:m]
        np.sqrt(1 + <h> ** 2) ; <c> * <h> ; np.round(<H>) ; np.cumprod(<h>)""",
    "G": """<g> ; <g> * <h> ; (<G> + <H>) ; np.outer(<l>[:2], <H>) ; <g> * <g> ; <g> * <Sname>
        np.stack([<H>, <H>]) ; <l>[:2, None] * <g> ; <g>[[1, 1]] ; <g>[:, idx[:m] % m]
        np.copy(<g>) ; <g>.copy() ; np.zeros_like(<g>) ; np.where(<g> > 0, <G>, 0.1)
        np.roll(<g>, 1, axis=1) ; np.cumsum(<g>, axis=1) ; (env.tall * <S>).T ; np.abs(<G>)
        np.array(<g>, float)""",
    "test": """<Sname> > 0 ; <element> == <element> ; <i> % 2 == 0 ; <S> > 0 ; <S> >= <S>
        n > 3 ; <Sname> >= 0.3 ; <Sname> * 10 < 10 ; mask[<j>] ; <S> != <S> ; <I> > 2
        not <test> ; <test> and <test> ; np.any(<h> == 0.1) ; env.single[<j>] == 0.1 ; bool(<S>)
        <Z> == <Z>""",
    "write": """<element> <op> <S> ; <element> <op> <S> ; <l>[:] <op> <L> ; <h>[...] <op> <H>
        <h>[:] = <S> ; <g>[...] <op> <G> ; <Lname> <update> <L> ; <Gname> <update> <S>
        <l>[1:] <op> <l>[:-1] ; <l>[idx] <op> <L> ; <l>[mask] <op> <S>
        <Gname>.ravel()[<j>] = <S> ; env.bytes[<j>] = <I> % 200 ; env.signed[<j>] += <I>
        env.single[<j>] = w[<j>] / 3 ; <l>[<l> > 0.2] = <c> ; shift(<h>, <h>)""",
    "bind": """<Sname> = <S> ; <Sname> <update> <S> ; <Sname> += <S> ; <Sname> += 0.1 ; q = <I>
        q += <I> ; z = <Z> ; z += <Z> ; <Lname> = <L> ; <Hname> = <H> ; <Gname> = <G>
        <Gname> = <g> ; <Gname> = <G> ; a, b = b, a ; t, r = r, t ; <Sname> = max(<Sname>, <S>)""",
    "observe": "t = 0.5 * t + <element> ; r += <element> * <element> ; t += int(<Sname> * 10)",
    "feed": "<element> = 0.1 * t - r ; <h>[:] = 0.1 * u + r ; <l>[:] += 0.1",
    "aux": "(t, r) ; (t, r, q, z) ; (a, u, P) ; (<L>, k, <S>) ; (<G>, <I>) ; (t, r, q, z, P, b)",
}
EXACT = Dialect(
    _VARIABLES, SMOOTH.grammar | alternatives(_GRAMMAR), ["x[0] * w[0]", "s", "M[0, 1] * x[2]"]
)
_POOL = [0.0, 0.0, 0.1, 0.1, 0.2, 0.3, -0.1, 0.5, 1.0, -1.0, 2.0, 0.7, -0.0]


def arguments(program):
    rng, m = np.random.default_rng(program.seed), program.m

    def numbers(*shape):
        return np.where(
            rng.random(shape) < 0.6, rng.choice(_POOL, shape), rng.uniform(-1, 1, shape)
        )

    single, order = rng.random() < 0.2, rng.choice(["C", "F"])
    matrix = np.array(numbers(2, m), np.float32 if single else float, order=order)
    s = rng.choice([float, float, np.float64, np.float32])(
        rng.choice([0.1, 2.1, 1.0, rng.random()])
    )
    env = Box(numbers(2 * m), 0.6)
    furnish(env)
    env.tall, env.single = numbers(m, 2), numbers(2 * m).astype(np.float32)
    env.bytes = rng.choice([0, 3, 100, 150, 200, 255], 2 * m).astype(np.uint8)
    env.signed, env.z = rng.integers(-9, 9, 2 * m, np.int32), numbers(2 * m) + 1j * numbers(2 * m)
    idx = rng.integers(0, 2 * m, 2 * m)
    return (
        numbers(2 * m),
        matrix,
        s,
        numbers(2 * m),
        idx,
        int(rng.choice([10, 10, 9, 3, 1, 0])),
        env,
    )


def _state(args):
    return [*state_of(args), args[-1].bytes, args[-1].signed, args[-1].single]


def _bits(value):
    """All that tells two numbers or arrays apart, but for the sign and payload of a NaN."""
    array = np.asarray(value)
    is_lying = array.ndim and array.size > 1 and min(array.shape) > 1
    layout = (array.flags.c_contiguous, array.flags.f_contiguous) if is_lying else None
    return type(value).__name__, array.dtype, layout, repr(array.tolist())


def _compare(kind, found, wanted):
    for position, (a, b) in enumerate(zip(map(_bits, found), map(_bits, wanted), strict=True)):
        if a != b:
            raise Mismatch(kind, f"item {position} is {a}, not {b}")


def _agree(found, wanted):
    """Two back ends' gradients, unless the slopes are too large for rounding to leave them."""
    sizes = [np.max(np.abs(part)) for part in wanted]
    if not all(size < 1e6 for size in sizes):
        return True
    pairs = zip(found, wanted, strict=True)
    return all(np.allclose(a, b, 0, 1e-4 * (1 + max(sizes))) for a, b in pairs)


def judge_exactly(program, backends=("numpy", "fused")):
    """Raises Mismatch, or says for each back end what ran."""
    with imported(program) as f, warnings.catch_warnings(action="ignore"):
        args, raised, verdicts, first = arguments(program), None, {}, None
        try:
            wanted = outputs_of(f(*args))
        except Exception as error:
            raised = type(error)
        state = _state(args)
        for backend in backends:
            args = arguments(program)
            chosen = "numpy" if backend == "numpy" else "native"
            differentiated = ad.value_and_grad(f, ARGNUMS, has_aux=True, backend=chosen)
            try:
                with everything_fused(backend == "fused"):
                    found, verdicts[backend] = outcome_of(program, raised, differentiated, *args)
                _compare("arguments", _state(args), state)
                if not raised:
                    _compare("value", outputs_of(found[0]), wanted)
                    if not _agree(found[1], first := first or found[1]):
                        raise Mismatch("gradient", f"{found[1]}, and on NumPy {first}")
            except Rereads:
                verdicts[backend] = ["refused"]
            except Mismatch as fault:
                fault.add_note(f"on the back end {backend}")
                raise
        return verdicts
