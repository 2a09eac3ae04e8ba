"""Spells objects for a module that stands alone.

What a library offers is imported. A function of ours or of the user's is copied from its source,
with all that it refers to in turn, and data are written out.
"""

from __future__ import annotations

import ast
import builtins
import collections
import copy
import functools
import importlib
import inspect
import re
import sys
from collections.abc import Collection, Iterable, Mapping
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

from adcompiler.backends.export.literals import literal
from adcompiler.backends.export.trimming import Known, bindings, mark_free, trimmed
from adcompiler.backends.python.spelling import Speller, is_name
from adcompiler.errors import SourceError
from adcompiler.frontend.source import find_definition
from adcompiler.ir.nodes import Declined
from adcompiler.locations import is_library, is_ours
from adcompiler.runtime.naming import dotted_name, import_path

# What is the compiler itself, and so cannot be taken along.
_ENGINES = re.compile(r"adcompiler\.(api|tape|frontend|runtime\.registry|driver\.switches)\b")
_NARROWEST_LIMIT = 79
Scope = Mapping[str, Any]


class Datum(NamedTuple):
    """An object that is written once, under a name like `hint`."""

    value: Any
    hint: str


class Bundle(Speller):
    """`package` is the user's. Each pair of `substitutes` has an object, and what stands for it.

    `never` are tests that are false wherever the module runs.
    """

    def __init__(
        self, package: str, substitutes: Iterable[tuple[Any, Any]], never: Collection[Any]
    ) -> None:
        super().__init__()
        self.package, self.never = package, never
        self.substitutes = {id(original): other for original, other in substitutes}
        self.own: dict[int, tuple[str, Any]] = {}  # each definition's name, by its object
        self.locals: set[str] = set()  # of the functions that are written around the derivative
        self.helpers: list[ast.stmt] = []  # each after those that defining it takes
        self.data: list[ast.stmt] = []
        self.unused: list[tuple[ast.ClassDef, ast.FunctionDef, Scope]] = []  # methods, so far

    # Names

    def _global(self, wanted: str, module: str, member: str | None) -> ast.expr:
        while wanted in self.locals or (hasattr(builtins, wanted) and module != "builtins"):
            wanted += "_"
        return super()._global(wanted, module, member)

    def _free_name(self, wanted: str) -> str:
        stem = name = wanted if is_name(wanted) else "value"
        count = 1
        while name in self.names or name in self.locals or hasattr(builtins, name):
            name = f"{stem}_{(count := count + 1)}"
        return name

    def local(self, wanted: str) -> str:
        """A variable that hides no global."""
        self.locals.add(name := self._free_name(wanted))
        return name

    def defined(self, wanted: str) -> str:
        """A global that the module itself defines."""
        name = self._free_name(wanted)
        self.names[name] = "builtins", name
        return name

    def is_copied(self, module: str) -> bool:
        filename = getattr(sys.modules.get(module), "__file__", None) or ""
        is_users = module.partition(".")[0] == self.package or module == "__main__"
        is_source = filename.endswith(".py") and (is_ours(filename) or not is_library(filename))
        return is_users or is_source

    def reference(self, module: str, path: str) -> ast.expr:
        first, *rest = path.split(".")
        if self.is_copied(module):
            scope = vars(sys.modules[module])
            node = self.named(scope[first], first, scope)
        elif module in sys.stdlib_module_names and module != "builtins" and "." not in module:
            node = ast.Attribute(self._global(module, module, None), first)
        else:
            return super().reference(module, path)
        return functools.reduce(ast.Attribute, rest, node)

    def constant(self, value: Any) -> ast.expr:
        if type(value) is Datum:
            return self.named(value.value, value.hint, None)
        value = self.substitutes.get(id(value), value)
        if isinstance(value, ModuleType):
            if self.is_copied(name := value.__name__):
                raise Declined(f"it needs the module {name} as a whole")
            parent, _, last = name.rpartition(".")
            source = (parent, last) if parent else (name, None)
            return self._global("np" if name == "numpy" else last, *source)
        if (node := literal(value, self)) is not None:
            return node
        if type(value) is FunctionType and not import_path(value):
            is_named = value.__name__ not in ("_", "<lambda>")
            return self.named(value, value.__name__ if is_named else "rule", None)
        try:
            return super().constant(value)
        except Declined:
            if type(value) is tuple or import_path(value):
                raise
            raise Declined(f"it needs {dotted_name(value)}, which has no source form") from None

    def named(self, value: Any, wanted: str, home: Scope | None) -> ast.expr:
        """An object that is called `wanted`, in the module whose globals are `home` if any."""
        if id(value) in self.substitutes:
            return self.constant(value)
        # Equal numbers and texts may be one object under unrelated names.
        key = id(value) if not isinstance(value, (int, float, str)) else hash((id(value), wanted))
        if key in self.own:
            return ast.Name(self.own[key][0])
        path = import_path(value)
        if path and "._" in path[0] and home and _definitions_of(wanted, home):
            path = None  # our own way to a library's private name holds in more of its versions
        if isinstance(value, ModuleType) or (path and not self.is_copied(path[0])):
            return self.constant(value)
        if path and "." not in path[1] and path[1] != "_":
            wanted, home = path[1], vars(sys.modules[path[0]])
        if path and _ENGINES.match(path[0]):
            raise Declined("its derivative is followed only at run time")
        self.own[key] = (name := self.defined(wanted)), value
        if type(value) is FunctionType and self.is_copied(value.__globals__.get("__name__", "")):
            self.helpers.append(self._function(value, name))
        elif path or callable(value) or not self._datum(value, name):
            if not (home and (nodes := _definitions_of(wanted, home))):
                raise Declined(f"it needs {dotted_name(value)}, which has no source form")
            for node in nodes:
                self._copy(*node, name)
        return ast.Name(name)

    # Definitions

    def _datum(self, value: Any, name: str) -> bool:
        try:
            node = self.constant(value)
        except Declined:
            return False
        is_long = any(len(str(getattr(part, "value", ""))) > 1000 for part in ast.walk(node))
        (self.data if is_long else self.helpers).append(
            ast.Assign([ast.Name(name)], node, lineno=0)
        )
        return True

    def _function(self, function: FunctionType, name: str) -> ast.stmt:
        code = function.__code__
        try:
            node = copy.deepcopy(find_definition(code, function.__globals__).node.parsed)
        except SourceError as error:
            raise Declined(error.cause) from None
        body = [ast.Return(node.body)] if isinstance(node, ast.Lambda) else node.body
        given, keywords = function.__defaults__ or (), function.__kwdefaults__ or {}
        node.args.defaults = [*map(Known, given)]
        names = (arg.arg for arg in node.args.kwonlyargs)
        node.args.kw_defaults = [Known(keywords[n]) if n in keywords else None for n in names]
        contents = (cell.cell_contents for cell in function.__closure__ or ())
        scope = collections.ChainMap(
            dict(zip(code.co_freevars, contents, strict=True)), function.__globals__
        )
        return self._linked(ast.FunctionDef(name, node.args, body, [], lineno=0), scope)

    def _copy(self, statement: Any, home: Scope, name: str) -> None:
        node = copy.deepcopy(statement)
        if isinstance(node, (ast.ClassDef, ast.FunctionDef)):
            node.name = name
        elif isinstance(target := vars(node).get("target") or node.targets[0], ast.Name):
            target.id = name
        if isinstance(node, ast.ClassDef):
            self._set_methods_aside(node, home)
        self.helpers.append(self._linked(node, home))

    def _set_methods_aside(self, node: ast.ClassDef, home: Scope) -> None:
        for part in [*node.body]:
            vars(part)["is_field"] = True
            if isinstance(part, ast.FunctionDef) and not part.name.startswith("__"):
                self.unused.append((node, part, home))
                node.body.remove(part)

    def _linked(self, node: Any, scope: Scope) -> Any:
        def resolve(part: ast.expr) -> Any:
            match part:
                case ast.Name(name) if vars(part).get("is_free"):
                    return scope[name] if name in scope else vars(builtins).get(name)
                case ast.Attribute(owner, name) if isinstance(found := resolve(owner), ModuleType):
                    return getattr(found, name, None)
            return None

        mark_free(node)
        node = trimmed(node, resolve, self.never)
        return _Linker(self, scope, resolve, node).visit(node)

    def finish(self, text: str) -> None:
        """Give the classes those of their methods that `text` and the helpers may call."""
        wanted = set(re.findall(r"\.(\w+)", text))
        while True:
            parts = (part for helper in self.helpers for part in ast.walk(helper))
            wanted |= {part.attr for part in parts if isinstance(part, ast.Attribute)}
            if not (due := [item for item in self.unused if item[1].name in wanted]):
                return
            self.unused = [item for item in self.unused if item[1].name not in wanted]
            for owner, method, home in due:
                later, self.helpers = self.helpers, []
                owner.body.append(self._linked(method, home))
                owner.body = [part for part in owner.body if not isinstance(part, ast.Pass)]
                owner.body.sort(key=lambda part: part.lineno * isinstance(part, ast.FunctionDef))
                # A plain constant goes first, since a default may need it when the class is made.
                plain = [part for part in self.helpers if _is_plain(part)]
                self.helpers = [*plain, *later, *(x for x in self.helpers if x not in plain)]

    def imports(self) -> list[str]:
        """In the order of isort, with a blank line after the standard library's."""

        def order(line: str) -> tuple[bool, str]:
            return line.startswith("from"), line.split()[1].lower()

        lines = []
        for line in sorted(super().imports(), key=order):
            head, _, members = line.partition(" import ")
            kinds = sorted(members.split(", "), key=lambda n: (not n.isupper(), n.islower(), n))
            plain = ", ".join(name for name in kinds if " as " not in name)
            groups = filter(None, [plain, *(name for name in kinds if " as " in name)])
            lines += [f"{head} import {group}" for group in groups] or [line]
        standard = [x for x in lines if x.split()[1].partition(".")[0] in sys.stdlib_module_names]
        others = [line for line in lines if line not in standard]
        return [*map(_upright, [*standard, *[""] * bool(standard and others), *others])]


def _upright(line: str) -> str:
    """A long import with a line for each name, which suits any limit on width."""
    head, _, members = line.partition(" import ")
    names = "".join(f"    {name},\n" for name in members.split(", "))
    return f"{head} import (\n{names})" if len(line) > _NARROWEST_LIMIT and members else line


def _is_plain(node: ast.stmt) -> bool:
    """Whether it assigns a value that takes no other global."""
    parts = ast.walk(node.value) if isinstance(node, ast.Assign) else [ast.Name("")]
    return not any(isinstance(part, ast.Name) for part in parts)


def _definitions_of(name: str, home: Scope) -> list[tuple[ast.stmt, Scope]]:
    """What defines a global of ours, such as a class, and what then sets its attributes."""
    found: list[tuple[ast.stmt, Scope]] = []
    for node in _parsed(home["__name__"]).body if is_ours(home.get("__file__") or "") else ():
        match node:
            case (
                ast.ClassDef(own)
                | ast.FunctionDef(own)
                | ast.Assign([ast.Name(own) | ast.Attribute(ast.Name(own))])
                | ast.AnnAssign(ast.Name(own))
            ) if own == name:
                found.append((node, home))
            case ast.ImportFrom(module, aliases, level) if name in (x.name for x in aliases):
                source = importlib.import_module("." * level + (module or ""), home["__package__"])
                return _definitions_of(name, vars(source))
    return found


@functools.cache
def _parsed(module: str) -> ast.Module:
    return ast.parse(inspect.getsource(sys.modules[module]))


class _Linker(ast.NodeTransformer):
    """Gives each global that a definition reads the name that it has in the bundle."""

    def __init__(self, bundle: Bundle, scope: Scope, resolve: Any, root: ast.AST) -> None:
        self.bundle, self.scope, self.resolve, self.root = bundle, scope, resolve, root
        self.home = scope.maps[-1] if isinstance(scope, collections.ChainMap) else scope
        self.bound = {name for part in ast.walk(root) for name in bindings(part)}

    def _seen_from_here(self, node: ast.expr, original: str | None = None) -> ast.expr:
        """A global under a new name must not be hidden by a variable."""
        for part in ast.walk(node):
            if isinstance(part, ast.Name) and part.id in self.bound and part.id != original:
                alias = self.bundle.defined(f"{part.id}_global")
                self.bundle.data.append(ast.Assign([ast.Name(alias)], ast.Name(part.id), lineno=0))
                part.id = alias
        return node

    def visit_Known(self, node: Known) -> ast.expr:
        return self._seen_from_here(self.bundle.constant(node.value))

    def visit_Name(self, node: ast.Name) -> ast.expr:
        if not vars(node).get("is_free"):
            return node
        if node.id not in self.scope and not hasattr(builtins, node.id):
            raise Declined(f"it needs {node.id}, which is not defined")
        if node.id not in self.scope:
            return self._seen_from_here(self.bundle.reference("builtins", node.id), node.id)
        return self._seen_from_here(
            self.bundle.named(self.scope[node.id], node.id, self.home), node.id
        )

    def visit_Attribute(self, node: ast.Attribute) -> Any:
        module = self.resolve(node.value)
        if isinstance(module, ModuleType) and self.bundle.is_copied(module.__name__):
            return self._seen_from_here(self.bundle.reference(module.__name__, node.attr))
        return self.generic_visit(node)

    def visit_Global(self, node: ast.Global) -> Any:
        raise Declined(f"it needs a function that sets the global {node.names[0]}")

    def visit_Import(self, node: ast.Import | ast.ImportFrom) -> Any:
        is_from = isinstance(node, ast.ImportFrom)
        for name in [vars(node)["module"] or ""] if is_from else (x.name for x in node.names):
            if vars(node).get("level") or self.bundle.is_copied(name):
                raise Declined(f"it needs a function that imports {name or 'its own package'}")
        return node

    visit_ImportFrom = visit_Import
