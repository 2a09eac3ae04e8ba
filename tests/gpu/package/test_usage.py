"""The real package has every name and keyword that our source uses, or that we generate.

A call that NumPy dispatches shows neither here. The stand-in binds it to the real parameters.
"""

import ast
import functools
import json
import os
import pkgutil
import subprocess
import sys
from pathlib import Path

import facts
from signatures import signature_of

ROOT = Path(__file__).parents[3]
NAMES = {"cupy": "cupy", "cp": "cupy", "xp": "cupy", "cupyx": "cupyx"}


def imported(tree):
    """What each name stands for that is imported from the package."""
    found = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and not node.level:
            found |= {a.asname or a.name: f"{node.module}.{a.name}" for a in node.names}
        elif isinstance(node, ast.Import):
            found |= {a.asname: a.name for a in node.names if a.asname}
    return {name: path for name, path in found.items() if path.split(".")[0] in NAMES}


def path_of(node, names):
    """The dotted name in CuPy for which an expression may stand, if any."""
    match node:
        case ast.Name(name):
            return names.get(name)
        case ast.Call(ast.Name("cupy" | "namespace") | ast.Attribute(attr="cupy" | "namespace")):
            return "cupy"
        case ast.IfExp(_, first, second):
            return path_of(first, names) or path_of(second, names)
        case ast.Attribute(owner, name):
            return (path := path_of(owner, names)) and f"{path}.{name}"


def uses(source):
    """Each dotted name, with the count of arguments and the keywords where it is called."""
    tree = ast.parse(source)
    names = NAMES | imported(tree)
    for node in ast.walk(tree):
        if isinstance(node, (ast.Name, ast.Attribute)) and (path := path_of(node, names)):
            yield path, 0, ()
        elif isinstance(node, ast.Call) and "." in (path := path_of(node.func, names) or ""):
            count = sum(not isinstance(arg, ast.Starred) for arg in node.args)
            yield path, count, tuple(keyword.arg for keyword in node.keywords if keyword.arg)


@functools.cache
def fault(path, count, keywords):
    try:
        item = pkgutil.resolve_name(path)
        if (count or keywords) and (signature := signature_of(item)):
            signature.bind_partial(*range(count), **dict.fromkeys(keywords))
    except (AttributeError, ImportError, TypeError) as error:
        return f"{path}: {error}"


def assert_all_exist(sources, floor):
    facts.lines()  # imports the modules that would otherwise load a GPU's libraries
    found = {use for source in sources for use in uses(source)}
    assert not sorted(filter(None, (fault(*use) for use in found)))
    assert len({path for path, _, _ in found}) >= floor


def test_our_own_source():
    paths = [path for home in ("adcompiler", "rules") for path in (ROOT / home).rglob("*.py")]
    assert_all_exist([path.read_text() for path in paths], 30)


def test_generated_source(tmp_path):
    command = [sys.executable, str(Path(__file__).with_name("emitted.py"))]
    folders = [str(ROOT / "tests" / name) for name in ("gpu", "conformance", "rules")]
    settings = {
        "ADCOMPILER_CACHE_DIR": str(tmp_path),
        "ADCOMPILER_TEST_CUPY": "",
        "PYTHONPATH": os.pathsep.join([str(ROOT), *folders]),
    }
    assert_all_exist(json.loads(subprocess.check_output(command, env=os.environ | settings)), 100)


def test_faults_are_seen():
    source = "cp.insert(a); namespace(a).sum(a, initial=0); cupy().add(a, b, where=c); xp.sum(a, 0)"
    assert len({fault(*use) for use in uses(source)} - {None}) == 3
