"""The `mpfast` command. Each subcommand has a module, with `add_arguments(parser)` and `run(args)`.

A module's docstring opens its `--help` and its part of the manual's command reference, so it ends with an example.
The modules import NumPy and the rest inside `run`, so that `--help` answers at once.
"""
