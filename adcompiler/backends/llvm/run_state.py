"""A kernel's dealings with the outside: its Workspace, its imports, and the interpreter.

A kernel is `int f(int64_t *header, const void *arguments)`. It is called with the GIL, lets go of
it, and takes it again only to ask its Workspace for something. After a callback it keeps the GIL
until its next request of another kind, since each taking may have to wait for another thread. It
returns 0 if it has finished.
"""

from __future__ import annotations

from collections.abc import Sequence

from adcompiler.backends.llvm.assembly import Assembly, Module
from adcompiler.backends.llvm.pool import FEWEST_SHARED
from adcompiler.loops.instructions import Symbol
from adcompiler.runtime.workspace import Request, Word

_WORK_PER_SIGNAL_CHECK, _WORK_PER_POLL = 1 << 25, 4  # in passes of a simple loop
_LARGEST_COUNT = 1 << 44
_PADDING = 32  # of a block or a column, so that no vector straddles two cache lines
_OWN = ("column", "stack", "tape", "header")  # the memory that a request may touch
ABANDON = "abandon"


class Imports:
    """The table of addresses that a module needs, and how many blocks it reuses."""

    def __init__(self) -> None:
        self.symbols: dict[Symbol, int] = {}
        self.sites = 0
        self.words = 0  # the most that pass to Python and back at once
        self.has_pool = False  # whether some loop is shared by threads

    def position(self, symbol: Symbol) -> int:
        return self.symbols.setdefault(symbol, len(self.symbols))


def alias_tag(module: Module, memory: str) -> str:
    """Tells LLVM that an access meets only those of the same memory, and requests if it is ours."""
    parent = module.node('!"memory"')
    if memory.startswith(_OWN):
        parent = module.node('!"workspace"', parent, "i64 0")
    node = module.node(f'!"{memory}"', parent, "i64 0")
    return f"!tbaa {module.node(node, node, 'i64 0')}"


class State:
    """The tape's two ends, the work done and any doubt are variables, which end up in registers."""

    def __init__(self, out: Assembly, imports: Imports) -> None:
        self.out, self.imports = out, imports
        self.top, self.end, self.work, self.doubt = (out.stack(8) for _ in range(4))
        self.tag = alias_tag(out.module, "header")
        self.table = self.load(Word.IMPORTS)
        self.is_piece = False

    def open(self) -> None:
        self.store(Word.THREAD, self.python("PyEval_SaveThread", "ptr"))
        self.out.do(f"store i64 0, ptr {self.work}")
        self.out.do(f"store i64 0, ptr {self.doubt}")
        self._fetch_tape()

    def close(self) -> None:
        out = self.out
        self._settle_doubt()
        self.store(Word.TAPE_TOP, out.let(f"load ptr, ptr {self.top}"))
        finished = out.jump("leave")
        out.begin(ABANDON)
        out.jump("leave")
        out.begin("leave")
        status = out.let(f"phi i32 [0, %{finished}], [1, %{ABANDON}]")
        self.take_gil()
        out.do(f"ret i32 {status}")

    def open_piece(self) -> None:
        self.is_piece = True
        self.out.do(f"store i64 0, ptr {self.doubt}")

    def close_piece(self) -> None:
        self._settle_doubt()
        self.out.do("ret i64 0")
        self.out.begin(ABANDON)
        self.out.do("ret i64 1")

    def take_gil(self) -> None:
        out, thread = self.out, self.load(Word.THREAD)
        taking, after = out.label(), out.label()
        out.do(f"br i1 {out.let(f'icmp eq ptr {thread}, null')}, label %{after}, label %{taking}")
        out.begin(taking)
        self.python("PyEval_RestoreThread", "void", f"ptr {thread}")
        self.store(Word.THREAD, "null")
        out.jump(after)
        out.begin(after)

    # The header and the imports

    def word(self, position: int) -> str:
        return self.out.let(f"getelementptr inbounds i64, ptr %header, i64 {position:d}")

    def load(self, position: int, kind: str = "ptr") -> str:
        return self.out.let(f"load {kind}, ptr {self.word(position)}, {self.tag}")

    def store(self, position: int, value: str, kind: str = "ptr") -> None:
        self.out.do(f"store {kind} {value}, ptr {self.word(position)}, {self.tag}")

    def address(self, symbol: Symbol, part: int = 0) -> str:
        """Each import has two words: a function, and the data that it is to be given."""
        out, position = self.out, 2 * self.imports.position(symbol) + part
        place = out.let(f"getelementptr inbounds ptr, ptr {self.table}, i64 {position}")
        return out.let(f"load ptr, ptr {place}, !invariant.load {out.module.node()}")

    def python(self, name: str, result: str, *args: str) -> str:
        call = f"call {result} {self.address(Symbol('api', '', name))}({', '.join(args)})"
        if result == "void":
            self.out.do(call)
            return ""
        return self.out.let(call)

    def _in_python(self, name: str, args: str, takes_memory: bool = False) -> None:
        """If that raises, the kernel ends with the exception."""
        out = self.out
        if name not in out.module.parts:
            (_define_ask if name == "ask" else _define_call)(out.module, self.imports)
        own = out.module.node('!"workspace"', out.module.node('!"memory"'), "i64 0")
        tag = "" if takes_memory else f", !tbaa {out.module.node(own, own, 'i64 0')}"
        out.unless(out.let(f"call i1 @{name}(ptr %header, {args}){tag}"), ABANDON)

    def ask(self, request: int, amount: str) -> None:
        self._in_python("ask", f"i64 {request:d}, i64 {amount}")

    def call_back(self, symbol: Symbol, takes_memory: bool) -> None:
        self._in_python("call_back", f"ptr {self.address(symbol)}", takes_memory)

    def call_method(
        self, symbol: Symbol, result: str, owner: str, kinds: Sequence[str], args: Sequence[str]
    ) -> str:
        """The number that a Python function gives for an object and some doubles and words."""
        out, codes = self.out, "O" + "".join("d" if kind == "double" else "L" for kind in kinds)
        text = f'private constant [{len(codes) + 1} x i8] c"{codes}\\00"'
        out.module.parts[f"format_{codes}"] = f"@format_{codes} = {text}"
        self.take_gil()
        given = f"ptr {self.address(symbol)}", f"ptr @format_{codes}", f"ptr {owner}", *args
        answer = self.python("PyObject_CallFunction", "ptr (ptr, ptr, ...)", *given)
        out.unless(out.let(f"icmp ne ptr {answer}, null"), ABANDON)
        reader = "PyFloat_AsDouble" if result == "double" else "PyLong_AsLongLong"
        number = self.python(reader, result, f"ptr {answer}")
        self.python("Py_DecRef", "void", f"ptr {answer}")
        return number

    def _ask_unless(self, condition: str, request: int, amount: str, tape: bool = False) -> None:
        out = self.out
        if self.is_piece:
            out.unless(condition, ABANDON)
            return
        out.unless(condition, asking := out.label())
        out.jump(after := out.label())
        out.begin(asking)
        if tape:
            self.store(Word.TAPE_TOP, out.let(f"load ptr, ptr {self.top}"))
        self.ask(request, amount)
        if tape:
            self._fetch_tape()
        out.jump(after)
        out.begin(after)

    # Memory

    def _fetch_tape(self) -> None:
        for variable, position in ((self.top, Word.TAPE_TOP), (self.end, Word.TAPE_END)):
            self.out.do(f"store ptr {self.load(position)}, ptr {variable}")

    def own_tape(self, size: int) -> None:
        self.out.do(f"store ptr {(start := self.out.stack(size))}, ptr {self.top}")
        self.out.do(f"store ptr {self.moved(start, size)}, ptr {self.end}")

    def moved(self, pointer: str, size: str | int) -> str:
        return self.out.let(f"getelementptr i8, ptr {pointer}, i64 {size}")

    def extend(self, size: str) -> str:
        """The address of so many more bytes on the tape."""
        out = self.out
        wanted = self.moved(out.let(f"load ptr, ptr {self.top}"), size)
        fits = out.let(f"icmp ule ptr {wanted}, {out.let(f'load ptr, ptr {self.end}')}")
        self._ask_unless(fits, Request.TAPE, size, tape=True)
        place = out.let(f"load ptr, ptr {self.top}")
        out.do(f"store ptr {self.moved(place, size)}, ptr {self.top}")
        return place

    def retract(self, size: str) -> str:
        out = self.out
        place = self.moved(out.let(f"load ptr, ptr {self.top}"), out.let(f"sub i64 0, {size}"))
        out.do(f"store ptr {place}, ptr {self.top}")
        return place

    def sizes(self, count: str, itemsizes: Sequence[int]) -> list[str]:
        """The bytes that so many elements of each size take, padded."""
        out = self.out
        out.unless(out.let(f"icmp ule i64 {count}, {_LARGEST_COUNT}"), ABANDON)
        ends = (
            out.let(f"add i64 {out.let(f'mul i64 {count}, {n}')}, {_PADDING}") for n in itemsizes
        )
        return [out.let(f"and i64 {end}, {-_PADDING}") for end in ends]

    def kept(self, size: str) -> str:
        """Memory that lasts as long as the run."""
        wanted, end = self.moved(self.load(Word.FREE), size), self.load(Word.BLOCK_END)
        self._ask_unless(self.out.let(f"icmp ule ptr {wanted}, {end}"), Request.BLOCK, size)
        self.store(Word.FREE, self.moved(place := self.load(Word.FREE), size))
        return place

    def reused(self, size: str) -> str:
        """The block of one site, which is the same each time that it is asked for."""
        site, self.imports.sites = self.imports.sites, self.imports.sites + 1
        start, capacity = Word.site(site)
        fits = self.out.let(f"icmp ule i64 {size}, {self.load(capacity, 'i64')}")
        self._ask_unless(fits, Request.SITE + site, size)
        return self.load(start)

    def clear(self, place: str, size: str, may_share: bool) -> None:
        """If it `may_share`, the size is padded."""
        out, after = self.out, self.out.label()
        if may_share and self.imports.has_pool:
            words, together = out.let(f"lshr i64 {size}, 3"), out.label()
            is_small, alone = out.let(f"icmp ult i64 {words}, {FEWEST_SHARED}"), out.label()
            out.do(f"br i1 {is_small}, label %{alone}, label %{together}")
            out.begin(together)
            clear, pool = (self.address(Symbol("pool", "", "clear"), part) for part in (0, 1))
            out.let(f"call i64 {clear}(ptr {pool}, ptr {place}, i64 {words})")
            out.jump(after)
            out.begin(alone)
        out.module.parts["memset"] = "declare void @llvm.memset.p0.i64(ptr, i8, i64, i1)"
        out.do(f"call void @llvm.memset.p0.i64(ptr {place}, i8 0, i64 {size}, i1 false)")
        out.jump(after)
        out.begin(after)

    # Signals and doubts

    def add_work(self, amount: str | int) -> str:
        out = self.out
        total = out.let(f"add i64 {out.let(f'load i64, ptr {self.work}')}, {amount}")
        out.do(f"store i64 {total}, ptr {self.work}")
        return total

    def poll(self) -> None:
        out = self.out
        is_early = out.let(
            f"icmp ule i64 {self.add_work(_WORK_PER_POLL)}, {_WORK_PER_SIGNAL_CHECK}"
        )
        out.unless(is_early, polling := out.label())
        out.jump(after := out.label())
        out.begin(polling)
        out.do(f"store i64 0, ptr {self.work}")
        self._settle_doubt()
        self.ask(Request.SIGNALS, "0")
        out.jump(after)
        out.begin(after)

    def doubt_unless(self, condition: str) -> None:
        """As a single bit, the doubt would stay in memory, and its loop would not be vectorised."""
        out = self.out
        fails = out.let(f"select i1 {condition}, i64 0, i64 1")
        so_far = out.let(f"load i64, ptr {self.doubt}")
        out.do(f"store i64 {out.let(f'or i64 {so_far}, {fails}')}, ptr {self.doubt}")

    def _settle_doubt(self) -> None:
        out = self.out
        out.unless(out.let(f"icmp eq i64 {out.let(f'load i64, ptr {self.doubt}')}, 0"), ABANDON)


def _define_ask(module: Module, imports: Imports) -> None:
    module.parts["format"] = '@format = private constant [3 x i8] c"LL\\00"'
    state = State(out := Assembly(module), imports)
    state.take_gil()
    args = f"ptr {state.load(Word.OWNER)}", "ptr @format", "i64 %request", "i64 %amount"
    answer = state.python("PyObject_CallFunction", "ptr (ptr, ptr, ...)", *args)
    state.python("Py_DecRef", "void", f"ptr {answer}")
    state.store(Word.THREAD, state.python("PyEval_SaveThread", "ptr"))
    out.do(f"ret i1 {out.let(f'icmp ne ptr {answer}, null')}")
    out.define("ask", "internal i1 @ask(ptr %header, i64 %request, i64 %amount) noinline cold")


def _define_call(module: Module, imports: Imports) -> None:
    state = State(out := Assembly(module), imports)
    state.take_gil()
    answer = state.python("PyObject_CallOneArg", "ptr", "ptr %f", f"ptr {state.load(Word.OWNER)}")
    state.python("Py_DecRef", "void", f"ptr {answer}")
    out.do(f"ret i1 {out.let(f'icmp ne ptr {answer}, null')}")
    out.define("call_back", "internal i1 @call_back(ptr %header, ptr %f) noinline")
