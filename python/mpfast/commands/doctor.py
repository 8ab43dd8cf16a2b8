"""Report which backends can run here, and what the others are missing.

Example:
  mpfast doctor
"""

import json
from argparse import ArgumentParser, BooleanOptionalAction, Namespace

import mpfast


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON")
    text = "switch error correction on the card's 100G port on or off, before its link is read; this resets the link"
    parser.add_argument("--rs-fec", action=BooleanOptionalAction, help=text)


def run(args: Namespace) -> int:
    import numba
    from llvmlite.binding import get_host_cpu_name

    from mpfast.backends.choice import choose_backend
    from mpfast.commands.diagnosis import Finding, diagnose_fpga, diagnose_gpu
    from mpfast.runs.pool import available_cores

    cpu = f"{available_cores()} cores of {get_host_cpu_name()}; mpfast {mpfast.__version__}, Numba {numba.__version__}"
    findings = [Finding("CPU", True, cpu), *diagnose_fpga(args.rs_fec), *diagnose_gpu()]
    backend, why = choose_backend("auto")
    if args.json:
        report = {"findings": [finding._asdict() for finding in findings], "auto": backend.name, "why": why}
        print(json.dumps(report, indent=2))
        return 0
    width = max(len(finding.subject) for finding in findings)
    for subject, present, detail in findings:
        print(f"{subject:{width}}  {'found  ' if present else 'missing'}  {detail}")
    print(f"\n--backend auto chooses {backend.name} ({why})")
    return 0
