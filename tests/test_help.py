"""Each command's help opens with an example that it accepts, and has its common options first."""

import re
import shlex

import pytest

from mpfast.commands.main import COMMANDS, build_parser, main


def help_of(capsys, *command):
    with pytest.raises(SystemExit):
        main([*command, "--help"])
    return capsys.readouterr().out


@pytest.mark.parametrize("command", [*COMMANDS, "spi train", "spi classify", "spi select"])
def test_each_command_has_an_example_that_it_accepts(command, capsys):
    examples = re.findall(rf"^  mpfast ({command}\b.*)", help_of(capsys, *command.split()), re.MULTILINE)
    assert examples, 'end the docstring of the command\'s module with "Example:" and an indented call'
    for example in examples:
        build_parser(command.split()[:1]).parse_args(shlex.split(example))


@pytest.mark.parametrize("command", ["find", "live"])
def test_the_common_options_come_first_and_the_papers_and_the_cards_last(command, capsys):
    shown = help_of(capsys, command)
    options = "--geom", "--blank-run", "--dataset", "--min-peaks", "--rule", "--xclbin"
    places = [shown.index("Examples:"), *(shown.index(f"\n  {option}") for option in options)]
    assert places == sorted(places)
    assert "--xclbin" not in shown.partition("\n\n")[0]
