"""Imports run one way, as docs/maintaining.md draws them, and never reach peakfinder8, which is under the GPL."""

import ast
from collections import Counter
from pathlib import Path

PACKAGE = Path(__file__).parents[1] / "python" / "mpfast"

# From the top. A part may import only itself and the parts of later rows.
LAYERS = [
    "__main__",
    "commands",
    "reduction view",
    "precompile",
    "bench job redecide live spi",
    "learning simulation",
    "api runs",
    "report",
    "results",
    "pipeline readers",
    "backends.choice frame",
    "backends.__init__",
    "fpga",
    "backends",
    "jungfrau",
    "detector flag_values support",
    "errors",
]
DEPTH = {part: depth for depth, row in enumerate(LAYERS) for part in row.split()}


def imports():
    """Each module's dotted name, with each name that it imports, wherever the statement stands."""
    for path in PACKAGE.rglob("*.py"):
        module = ".".join(path.relative_to(PACKAGE).with_suffix("").parts)
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                yield from ((module, alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                assert not node.level, f"{module} has a relative import"
                yield from ((module, f"{node.module}.{alias.name}") for alias in node.names)


def part_of(name):
    first, second, *_ = *name.split("."), ""
    if (PACKAGE / first).is_dir() and not any((PACKAGE / first / (second + end)).exists() for end in ("", ".py")):
        second = "__init__"
    return f"{first}.{second}" if f"{first}.{second}" in DEPTH else first


def test_imports_run_down_the_layers():
    # The package's own __init__ is left out: it gives all the version, and loads `api` only when asked.
    pairs = {
        (module, name.removeprefix("mpfast."))
        for module, name in imports()
        if name.startswith("mpfast.") and module != "__init__"
    }
    assert len(pairs) > 100
    upward = [
        f"{module} imports {name}"
        for module, name in sorted(pairs)
        if part_of(module) != part_of(name) and DEPTH[part_of(name)] <= DEPTH[part_of(module)]
    ]
    assert not upward


def test_the_package_imports_neither_peakfinder8_nor_the_benchmarks():
    assert not [pair for pair in imports() if pair[1].split(".")[0] in ("om", "peakfinder8", "benchmarks")]


def test_no_two_classes_share_a_name():
    nodes = (node for path in PACKAGE.rglob("*.py") for node in ast.walk(ast.parse(path.read_bytes())))
    names = Counter(node.name for node in nodes if isinstance(node, ast.ClassDef))
    assert not [name for name, count in names.items() if count > 1]


def test_the_scripts_import_only_names_that_exist():
    for path in (path for folder in ("benchmarks", "host") for path in (PACKAGE.parents[1] / folder).rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("mpfast"):
                module = __import__(node.module, fromlist=[alias.name for alias in node.names])
                assert all(hasattr(module, alias.name) for alias in node.names), f"{path.name}, line {node.lineno}"
