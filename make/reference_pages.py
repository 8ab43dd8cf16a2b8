"""Write the manual's command reference from the argument parsers, and its Python reference from the docstrings."""

import argparse
import ast
import re
import textwrap
from pathlib import Path

from mpfast.commands.main import COMMANDS, build_parser

ROOT = Path(__file__).resolve().parents[1]
GENERATED = "<!-- `make reference` writes this page from the code. Do not edit it. -->"

# For each section: the name to import, and the file that defines it. Other names may change between releases.
PUBLIC = {
    "Arrays": {
        "mpfast.HitFinder": "api.py",
        "mpfast.pipeline.result.FrameResult": "pipeline/result.py",
        "mpfast.keypoints": "api.py",
        "mpfast.median": "api.py",
        "mpfast.InputError": "errors.py",
    },
    "Whole runs": {
        "mpfast.job.find_hits": "job.py",
        "mpfast.redecide.decide_again": "redecide.py",
        "mpfast.live.session.run_live": "live/session.py",
        "mpfast.learning.audit.audit": "learning/audit.py",
        "mpfast.reduction.reduce_run": "reduction/job.py",
        "mpfast.reduction.check_copy": "reduction/checking.py",
    },
    "Options": {
        "mpfast.readers.InputOptions": "readers/options.py",
        "mpfast.pipeline.settings.Settings": "pipeline/settings.py",
        "mpfast.results.options.OutputOptions": "results/options.py",
        "mpfast.backends.options.DeviceOptions": "backends/options.py",
    },
}
PUBLIC_METHODS = "process", "stream"


def pages():
    """Return the text of each generated page, by its path."""
    parts = {"commands.md": command_reference(), "python.md": python_reference()}
    return {ROOT / "docs/reference" / name: "\n\n".join([GENERATED, *own]) + "\n" for name, own in parts.items()}


def table(header, rows):
    lines = header, ["---"] * len(header), *rows
    return "\n".join("| " + " | ".join(cells) + " |" for cells in lines)


def command_reference():
    commands = subcommands(build_parser(COMMANDS))
    yield "# Commands"
    yield "`mpfast COMMAND --help` prints the same text. See also the [exit status](results.md#exit-status)."
    rows = ([f"[`{name}`](#mpfast-{name})", own.description.partition("\n")[0]] for name, own in commands.items())
    yield table(["Command", "What it does"], rows)
    for name, parser in commands.items():
        yield from command_section(f"mpfast {name}", parser, "##")


def subcommands(parser):
    return next((own.choices for own in parser._actions if isinstance(own, argparse._SubParsersAction)), {})


def command_section(name, parser, level):
    text, *examples = re.split(r"\n\n(?=Examples?:\n)", parser.description)
    yield f"{level} {name}"
    yield f"```text\n{parser.usage % {'prog': name}}\n```"
    yield text
    for heading, _, calls in (example.partition("\n") for example in examples):
        yield f"{heading}\n\n```sh\n{textwrap.dedent(calls)}\n```"
    if steps := subcommands(parser):
        for step, own in steps.items():
            yield from command_section(f"{name} {step}", own, level + "#")
        return
    positionals, options, *others = parser._action_groups
    sections = [("Argument", positionals._group_actions + options._group_actions)]
    sections += ((group.title[0].upper() + group.title[1:], group._group_actions) for group in others)
    for title, actions in sections:
        if rows := [option_row(action) for action in actions if action.dest != "help"]:
            yield table([title, "Meaning"], rows)


def option_row(action):
    value = action.metavar or (
        "{" + ",".join(map(str, action.choices)) + "}" if action.choices else action.dest.upper()
    )
    value = " ".join(value) if isinstance(value, tuple) else value
    value = {0: "", "?": f"[{value}]", "+": f"{value}...", "*": f"[{value}...]"}.get(action.nargs, value)
    meaning = (action.help or "") % vars(action)
    return [f"`{' '.join(filter(None, [', '.join(action.option_strings), value]))}`", meaning.replace("*", r"\*")]


def python_reference():
    yield "# Python"
    yield "[Using mpfast from Python](../guides/python.md) has examples. Import each name from the path that is shown."
    for title, names in PUBLIC.items():
        yield f"## {title}"
        for path, file in names.items():
            source = (ROOT / "python/mpfast" / file).read_text(encoding="utf-8")
            module, _, name = path.rpartition(".")
            (definition,) = (node for node in ast.parse(source).body if getattr(node, "name", "") == name)
            yield f"### {name}"
            yield from definition_section(definition, f"from {module} import {name}", source.splitlines())


def definition_section(definition, import_line, lines):
    members = definition.body if isinstance(definition, ast.ClassDef) else []
    methods = {node.name: node for node in members if isinstance(node, ast.FunctionDef)}
    called = methods.get("__init__") if members else definition
    fields = [node for node in members if isinstance(node, ast.AnnAssign) and node.target.id.islower()]
    yield f"```python\n{import_line}\n```"
    if called and not fields:
        yield signature(definition.name, called)
    yield from filter(None, [ast.get_docstring(definition)])
    if fields:
        yield table(["Field", "Meaning"], (field_row(node, lines) for node in fields))
    for name in filter(methods.get, PUBLIC_METHODS):
        yield f"#### {definition.name}.{name}"
        yield signature(name, methods[name])
        yield ast.get_docstring(methods[name])


def signature(name, function):
    """Return the call with its defaults. The types are left out, since they would hide the names."""
    for argument in ast.walk(function.args):
        if isinstance(argument, ast.arg):
            argument.annotation = None
    arguments = re.sub(r"^self,? ?", "", ast.unparse(function.args))
    call = textwrap.fill(f"{name}({arguments})", 100, subsequent_indent="    ")
    return f"```text\n{call}\n```"  # ruff would reformat a block that is marked as Python


def field_row(field, lines):
    """A field is described by the comment at the end of its line, or else by the comment lines above it."""
    comments = [lines[field.end_lineno - 1].partition("  # ")[2]]
    above = field.lineno - 2
    if not comments[0]:
        while lines[above].lstrip().startswith("#"):
            comments.insert(0, lines[above].lstrip(" #"))
            above -= 1
    default = f"={field.value.value!r}" if isinstance(field.value, ast.Constant) else ""
    return [f"`{field.target.id}{default}`", " ".join(comments).strip()]


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8")
