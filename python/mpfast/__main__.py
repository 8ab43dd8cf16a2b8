"""Lets `python -m mpfast` run the command line."""

from mpfast.commands.main import main

if __name__ == "__main__":
    raise SystemExit(main())
