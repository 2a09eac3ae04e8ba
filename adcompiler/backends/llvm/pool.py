"""The threads that share a kernel's pieces. They never touch Python.

`share(pool, piece, context, count)` runs `piece(context, number)` for each number below `count`,
and returns whether one failed. Each thread starts in a stretch of its own, so that it meets the
same data from one loop to the next, and then takes what is left. A helper gives way to other
threads while it waits, and ends when it has been idle for about a millisecond.

`clear(pool, start, count)` and `find_nan(pool, start, count)` go over so many doubles in that way.
"""

from __future__ import annotations

import ctypes
import os
import sys
from typing import Any

from adcompiler.runtime.threads import MOST_THREADS, thread_count

# The words of a pool. Each thread has two more: the pool's address, and whether it is running.
_WORDS = "threads start yield busy serial open inside piece context count taken failed".split()  # noqa: SIM905
_SEATS, _STRETCHES = 16, 16
FEWEST_SHARED = 1 << 16  # words, from which it pays to clear or search memory on every thread
_IDLE_YIELDS, _SPINS = 2000, 100


def _fields() -> str:
    return "\n".join(
        f"%{name}.at = getelementptr i64, ptr %pool, i64 {i}" for i, name in enumerate(_WORDS)
    )


def _load(name: str, kind: str = "i64", into: str = "") -> str:
    return f"%{into or name} = load atomic {kind}, ptr %{name}.at seq_cst, align 8"


def _store(name: str, value: str) -> str:
    return f"store atomic {value}, ptr %{name}.at seq_cst, align 8"


def _over_memory(name: str, body: str) -> str:
    """`name(pool, start, count)`, whose pieces run `body` on the 8-byte words `%low` to `%high`."""
    return f"""
define internal i64 @{name}.piece(ptr %context, i64 %number) nounwind {{
entry:
%start = load ptr, ptr %context
%count.at = getelementptr i64, ptr %context, i64 1
%count = load i64, ptr %count.at
%before = mul i64 %count, %number
%after = add i64 %before, %count
%low = udiv i64 %before, {_STRETCHES}
%high = udiv i64 %after, {_STRETCHES}
{body}
}}

define i64 @{name}(ptr %pool, ptr %start, i64 %count) nounwind {{
%context = alloca [2 x i64]
%count.at = getelementptr i64, ptr %context, i64 1
store ptr %start, ptr %context
store i64 %count, ptr %count.at
%any = call i64 @share(ptr %pool, ptr @{name}.piece, ptr %context, i64 {_STRETCHES})
ret i64 %any
}}"""


_CLEARING = """%first = getelementptr i64, ptr %start, i64 %low
%words = sub i64 %high, %low
%bytes = shl i64 %words, 3
call void @llvm.memset.p0.i64(ptr %first, i8 0, i64 %bytes, i1 false)
ret i64 0"""

_SEARCHING = """br label %look
look:
%at = phi i64 [%low, %entry], [%next, %look]
%so_far = phi i64 [0, %entry], [%any, %look]
%place = getelementptr double, ptr %start, i64 %at
%x = load double, ptr %place
%is_nan = fcmp uno double %x, %x
%found = zext i1 %is_nan to i64
%any = or i64 %so_far, %found
%next = add nuw nsw i64 %at, 1
%has_more = icmp ult i64 %next, %high
br i1 %has_more, label %look, label %done
done:
ret i64 %any"""

TEXT = f"""
define internal void @wake(ptr %pool, i64 %seat, i64 %wanted) nounwind {{
{_fields()}
%is_wanted = icmp ult i64 %seat, %wanted
br i1 %is_wanted, label %look, label %done
look:
%first = getelementptr i64, ptr %pool, i64 {_SEATS}
%own = getelementptr [2 x i64], ptr %first, i64 %seat
%running.at = getelementptr i64, ptr %own, i64 1
%was = atomicrmw xchg ptr %running.at, i64 1 seq_cst
%is_new = icmp eq i64 %was, 0
br i1 %is_new, label %begin, label %done
begin:
{_load("start", "ptr")}
call void %start(ptr @serve, ptr %own)
br label %done
done:
ret void
}}

define internal void @take(ptr %pool, i64 %seat) nounwind {{
entry:
{_fields()}
{_load("piece", "ptr")}
{_load("context", "ptr")}
{_load("count")}
{_load("threads")}
%wanted = call i64 @llvm.umin.i64(i64 %threads, i64 %count)
%twice = shl i64 %seat, 1
%left = add i64 %twice, 1
%right = add i64 %twice, 2
call void @wake(ptr %pool, i64 %left, i64 %wanted)
call void @wake(ptr %pool, i64 %right, i64 %wanted)
%scaled = mul i64 %seat, %count
%home = udiv i64 %scaled, %wanted
%is_wanted = icmp ult i64 %seat, %wanted
br i1 %is_wanted, label %try, label %done
try:
%turn = phi i64 [0, %entry], [%following, %next]
%ahead = add i64 %home, %turn
%number = urem i64 %ahead, %count
%bit = shl i64 1, %number
%before = atomicrmw or ptr %taken.at, i64 %bit seq_cst
%had = and i64 %before, %bit
%is_ours = icmp eq i64 %had, 0
br i1 %is_ours, label %run, label %next
run:
%status = call i64 %piece(ptr %context, i64 %number)
atomicrmw or ptr %failed.at, i64 %status seq_cst
br label %next
next:
%following = add i64 %turn, 1
%has_more = icmp ult i64 %following, %count
br i1 %has_more, label %try, label %done
done:
ret void
}}

define internal i1 @wait(ptr %pool, i64 %waited) nounwind {{
{_fields()}
%part = urem i64 %waited, {_SPINS}
%is_due = icmp eq i64 %part, {_SPINS - 1}
br i1 %is_due, label %rest, label %done
rest:
{_load("yield", "ptr")}
call void %yield()
br label %done
done:
%is_short = icmp ult i64 %waited, {_IDLE_YIELDS * _SPINS}
ret i1 %is_short
}}

define internal void @serve(ptr %own) nounwind {{
entry:
%pool = load ptr, ptr %own
{_fields()}
%running.at = getelementptr i64, ptr %own, i64 1
%end = ptrtoint ptr %own to i64
%base = ptrtoint ptr %pool to i64
%bytes = sub i64 %end, %base
%pairs = lshr i64 %bytes, 4
%seat = sub i64 %pairs, {_SEATS // 2}
br label %look
look:
%served = phi i64 [0, %entry], [%served, %idle], [%open, %leave]
%waited = phi i64 [0, %entry], [%longer, %idle], [0, %leave]
{_load("open")}
%is_open = icmp ugt i64 %open, %served
br i1 %is_open, label %join, label %idle
idle:
%longer = add i64 %waited, 1
%stays = call i1 @wait(ptr %pool, i64 %waited)
br i1 %stays, label %look, label %done
join:
atomicrmw add ptr %inside.at, i64 1 seq_cst
{_load("open", into="still")}
%is_same = icmp eq i64 %still, %open
br i1 %is_same, label %work, label %leave
work:
call void @take(ptr %pool, i64 %seat)
br label %leave
leave:
atomicrmw sub ptr %inside.at, i64 1 seq_cst
br label %look
done:
{_store("running", "i64 0")}
ret void
}}

define i64 @share(ptr %pool, ptr %piece, ptr %context, i64 %count) nounwind {{
entry:
{_fields()}
%was = atomicrmw xchg ptr %busy.at, i64 1 seq_cst
%is_free = icmp eq i64 %was, 0
br i1 %is_free, label %offer, label %alone
alone:
%number = phi i64 [0, %entry], [%following, %alone]
%so_far = phi i64 [0, %entry], [%any, %alone]
%status = call i64 %piece(ptr %context, i64 %number)
%any = or i64 %so_far, %status
%following = add i64 %number, 1
%has_more = icmp ult i64 %following, %count
br i1 %has_more, label %alone, label %finished
finished:
ret i64 %any
offer:
{_store("piece", "ptr %piece")}
{_store("context", "ptr %context")}
{_store("count", "i64 %count")}
{_store("taken", "i64 0")}
{_store("failed", "i64 0")}
%last = atomicrmw add ptr %serial.at, i64 1 seq_cst
%serial = add i64 %last, 1
{_store("open", "i64 %serial")}
call void @take(ptr %pool, i64 0)
{_store("open", "i64 0")}
br label %drain
drain:
%waited = phi i64 [0, %offer], [%longer, %hold]
{_load("inside")}
%is_empty = icmp eq i64 %inside, 0
br i1 %is_empty, label %done, label %hold
hold:
%longer = add i64 %waited, 1
call i1 @wait(ptr %pool, i64 %waited)
br label %drain
done:
{_load("failed")}
{_store("busy", "i64 0")}
ret i64 %failed
}}

{_over_memory("clear", _CLEARING)}
{_over_memory("find_nan", _SEARCHING)}
declare void @llvm.memset.p0.i64(ptr, i8, i64, i1)
declare i64 @llvm.umin.i64(i64, i64)
"""


class Pool:
    """The words that the threads share. A child of a fork has none of the threads."""

    def __init__(self) -> None:
        self.words: Any = (ctypes.c_uint64 * (_SEATS + 2 * MOST_THREADS))()
        self.address = ctypes.addressof(self.words)
        self.reset()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self.reset)

    def reset(self) -> None:
        is_windows = sys.platform == "win32"
        library = ctypes.CDLL("kernel32" if is_windows else None)
        giving_way = getattr(library, "SwitchToThread" if is_windows else "sched_yield")
        functions: Any = ctypes.pythonapi.PyThread_start_new_thread, giving_way
        self.words[:] = [0] * _SEATS + [self.address, 0] * MOST_THREADS
        self.words[1:3] = [ctypes.cast(function, ctypes.c_void_p).value for function in functions]
        self.resize(thread_count())

    def resize(self, threads: int) -> None:
        self.words[_WORDS.index("threads")] = threads
