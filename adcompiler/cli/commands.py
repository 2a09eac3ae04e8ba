"""The command line: `dump`, `check`, `export`, `profile` and `rules`."""

from __future__ import annotations

import argparse
import contextlib
import os
import sys
import traceback
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from adcompiler.api.check import check
from adcompiler.api.decorator import Differentiable
from adcompiler.api.exporting import DERIVATIVES, export
from adcompiler.api.inspection import source
from adcompiler.api.profiling import profile
from adcompiler.backends.python.highlighting import for_terminal
from adcompiler.cli.assumptions import assumed_arguments
from adcompiler.cli.catalogue import rule_names
from adcompiler.cli.targets import Call, UsageError, evaluate_arguments, load_target
from adcompiler.driver.description import DYNAMIC, NOT_NATIVE, notes_on
from adcompiler.driver.options import BACKENDS, MUTATIONS
from adcompiler.errors import ADError
from adcompiler.ir.printer import comment
from adcompiler.locations import is_library
from adcompiler.tracebacks import is_fault, tidied
from adcompiler.version import VERSION

_REFUSED, _MISUSED = 1, 2


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and return 0, or 1 for a refusal or a failed check, or 2 for wrong usage."""
    words = list(sys.argv[1:] if argv is None else argv)
    if "--args" in words[:-1]:  # argparse would take an expression such as -x for an option
        at = words.index("--args")
        words[at : at + 2] = [f"--args={words[at + 1]}"]
    options = _parser().parse_args(words)
    try:
        # What the user's code prints must not become part of a dumped module.
        with contextlib.redirect_stdout(sys.stderr):
            text = options.run(options)
        is_shown = options.command in ("dump", "export") and options.output is None
        _write(for_terminal(text) if is_shown and _has_colours() else text, options.output)
    except ADError as error:
        print(f"{type(error).__name__}: {error}", file=sys.stderr)
        return _REFUSED
    except Exception as error:
        place = _users_line(error.__cause__ or error)
        is_users = place or isinstance(error, (UsageError, TypeError, ValueError))
        if is_fault(error) or not is_users:
            tidied(error)
            raise
        kind = f"{type(error).__name__}: " if place and not isinstance(error, UsageError) else ""
        print(f"adcompiler: {kind}{error}{place}", file=sys.stderr)
        return _MISUSED
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="adcompiler", description="Differentiate ordinary NumPy code, source to source."
    )
    parser.add_argument("--version", action="version", version=f"adcompiler {VERSION}")
    parser.set_defaults(output=None)
    commands = parser.add_subparsers(required=True, dest="command")

    dump = commands.add_parser("dump", help="print the code generated for a function")
    _add_call(dump, needs_arguments=False)
    dump.add_argument("--mutation", choices=MUTATIONS, help="what to do with writes to arrays")
    dump.add_argument("--backend", choices=BACKENDS)
    parts = ("module", "forward", "pullback", "ir", "native")
    dump.add_argument("--show", choices=parts, default="module", help="default: module")
    dump.add_argument("-o", "--output", metavar="FILE", type=Path, help="write to a file")
    dump.set_defaults(run=_dump)

    checking = commands.add_parser("check", help="compare derivatives with finite differences")
    _add_call(checking, needs_arguments=True)
    checking.add_argument("--order", type=int, default=1, metavar="N", help="default: 1")
    checking.set_defaults(run=_check)

    exporting = commands.add_parser("export", help="write a derivative that needs no adcompiler")
    _add_call(exporting, needs_arguments=False)
    exporting.add_argument(
        "--derivative", choices=DERIVATIVES, default="grad", help="default: grad"
    )
    exporting.add_argument("-o", "--output", metavar="FILE", type=Path, help="write to a file")
    exporting.set_defaults(run=_export)

    profiling = commands.add_parser("profile", help="time each line of a gradient")
    _add_call(profiling, needs_arguments=True)
    profiling.add_argument("--backend", choices=BACKENDS)
    profiling.set_defaults(run=_profile)

    rules = commands.add_parser("rules", help="list the functions that have rules")
    rules.add_argument("word", nargs="?", default="", metavar="WORD", help="part of a name")
    rules.set_defaults(run=_rules)
    return parser


def _add_call(parser: argparse.ArgumentParser, needs_arguments: bool) -> None:
    targets = "file.py:function or package.module:Class.method"
    parser.add_argument("target", metavar="TARGET", help=targets)
    arguments = 'the arguments, evaluated in the target\'s module, such as "0.5, np.ones(3)"'
    parser.add_argument("--args", metavar="EXPR", required=needs_arguments, help=arguments)
    positions = "the positions of the differentiated arguments"
    parser.add_argument("--argnums", metavar="0,1", type=_argnums, help=positions)


def _argnums(text: str) -> tuple[int, ...]:
    try:
        return tuple(map(int, text.split(",")))
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a list of integers like 0,1") from None


def _argnums_for(f: Any, given: tuple[int, ...] | None) -> tuple[int, ...] | None:
    if given is None and isinstance(f, Differentiable):
        return f.argnums if isinstance(f.argnums, tuple) else (f.argnums,)
    return given


def _call_of(options: argparse.Namespace) -> tuple[Any, Call, tuple[int, ...], str]:
    """The function, its arguments, `argnums`, and a comment on what had to be assumed."""
    module, f = load_target(options.target)
    argnums = _argnums_for(f, options.argnums) or (0,)
    if options.args is None:
        call, header = _assumed(f, argnums)
        return f, call, argnums, header
    return f, evaluate_arguments(options.args, module, f), argnums, ""


def _export(options: argparse.Namespace) -> str:
    f, (args, kwargs), argnums, header = _call_of(options)
    chosen = argnums if argnums[1:] else argnums[0]
    try:
        text = export(f, *args, argnums=chosen, derivative=options.derivative, kwargs=kwargs)
    except (ADError, TypeError):
        print(header, end="", file=sys.stderr)
        raise
    return header + text


def _profile(options: argparse.Namespace) -> str:
    f, (args, kwargs), argnums, _ = _call_of(options)
    return f"{profile(f, *args, argnums=argnums, kwargs=kwargs, backend=options.backend)}\n"


def _dump(options: argparse.Namespace) -> str:
    f, (args, kwargs), argnums, header = _call_of(options)
    settings = {"backend": options.backend, "mutation": options.mutation}
    found = source(f, *args, argnums=argnums, kwargs=kwargs, **settings)
    if header and found.dynamic_lines:
        header += "# If those are not the real types, that may be why lines are dynamic.\n"
    # The module names its own dynamic lines.
    notes = notes_on(found.dynamic_lines * (options.show != "module"), DYNAMIC)
    notes += notes_on(found.numpy_loops, NOT_NATIVE)
    header += "".join(comment(note) + "\n" for note in notes)
    text = str(found) if options.show == "module" else getattr(found, options.show)
    if text is None and found.dynamic_lines:
        text = "# The function has dynamic lines, so its loops are compiled only as they run.\n"
    return header + (text or "# No loop of the function is compiled to machine code.\n")


def _assumed(f: Any, argnums: tuple[int, ...]) -> tuple[Call, str]:
    """Arguments for `f`, and a comment that says what they are."""
    try:
        args, named = assumed_arguments(f, argnums)
    except (TypeError, ValueError) as error:
        raise UsageError(f"{error}. Give the arguments with --args.") from error
    texts = [*(arg.text for arg in args), *(f"{name}={arg.text}" for name, arg in named.items())]
    header = comment(f'Types are assumed to be those of --args "{", ".join(texts)}"') + "\n"
    return (tuple(arg.value for arg in args), {k: arg.value for k, arg in named.items()}), header


def _check(options: argparse.Namespace) -> str:
    module, f = load_target(options.target)
    args, kwargs = evaluate_arguments(options.args, module, f)
    check(f, *args, argnums=_argnums_for(f, options.argnums), order=options.order, kwargs=kwargs)
    return f"{options.target}: the derivatives agree with finite differences\n"


def _rules(options: argparse.Namespace) -> str:
    return "".join(f"{name}\n" for name in rule_names() if options.word.lower() in name.lower())


def _has_colours() -> bool:
    plain = os.environ.get("NO_COLOR") or os.environ.get("TERM", "dumb") == "dumb"
    return sys.stdout.isatty() and not plain


def _write(text: str, path: Path | None) -> None:
    if path is not None:
        try:
            path.write_text(text, encoding="utf-8")
        except OSError as error:
            raise UsageError(f"{path} cannot be written: {error.strerror}") from None
        return
    try:
        encoding = sys.stdout.encoding or "utf-8"  # the user's comments may not fit it
        print(text.encode(encoding, "backslashreplace").decode(encoding), end="", flush=True)
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _users_line(error: BaseException) -> str:
    """The innermost line of the user's own files that an exception passed through, if any."""
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        if not is_library(frame.filename) and os.path.isfile(frame.filename):
            place = f"{os.path.basename(frame.filename)}:{frame.lineno} in {frame.name}"
            return f"\n  {place}\n    {frame.line}"
    return ""
