"""Bring-up: is the card there, and does it equal the reference on the edge cases? Exits 1 if not."""

import argparse
import sys

from mpfast.backends import open_backend
from mpfast.backends.verify import first_difference, self_test
from mpfast.commands.device_options import add_device_options, device_options
from mpfast.commands.diagnosis import diagnose_fpga
from mpfast.errors import InputError


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="only a sample of the cases")
    add_device_options(parser, cross_check=False)
    parser.set_defaults(backend="fpga")
    args = parser.parse_args()
    for subject, present, detail in diagnose_fpga():
        print(f"{subject}: {'' if present else 'MISSING: '}{detail}", flush=True)
    try:
        backend = open_backend(args.backend, 1, device_options(args))
        difference = self_test(backend) if args.quick else first_difference(backend)
    except InputError as error:
        parser.exit(2, f"{parser.prog}: error: {error}\n")
    print(f"{backend.description}: {f'FAILED: {difference}' if difference else 'passed'} {backend.counters()}")
    return int(difference is not None)


if __name__ == "__main__":
    sys.exit(main())
