"""Plants seeded faults in a copy of rtl/ and hls/, one at a time, and lists those that no bench catches.

A fault that does not compile is not counted. Verdicts are kept, so a run that was stopped goes on where it was, and
after a bench has been strengthened, --again tries only the faults that no bench failed.
"""

import argparse
import json
import mmap
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from hardware_benches import benches_for
from hardware_faults import Fault, draw, once_missed

from mpfast.fpga import hls, rtl
from mpfast.fpga.interface import Kernel, KeypointKernel, MedianKernel, NetworkKernel, ScanKernel
from mpfast.fpga.simulator import CHECKOUT

FOLDER = CHECKOUT / "build" / "hardware-mutants"
COPY = FOLDER / "checkout"
PARTS = "rtl", "hls", "host", "python", "tests", "rtl_tests", "docs"
MISSED, NO_BUILD, HUNG = "missed", "does not compile", "a bench never ended"
MOST_MEMORY = 5 << 30  # bytes; a faulty kernel that writes for ever would otherwise fill the machine


def copy_checkout() -> None:
    """Copies all that the tests need. Simulators that were built from sound sources are kept."""
    for part in PARTS:
        shutil.rmtree(COPY / part, ignore_errors=True)
        shutil.copytree(CHECKOUT / part, COPY / part)
    shutil.copy(CHECKOUT / "pyproject.toml", COPY)
    shutil.copytree(hls.vendor_headers(), COPY / "build" / "hls-headers", dirs_exist_ok=True)


def kernels_with(path: str) -> list[Kernel]:
    """Returns kernels that between them use the whole file. Only a network kernel has the plane reader."""
    path = path.replace("scan/scan_plane_reader", "network").replace("kernels/scan_kernel", "network and scan")
    rule = "paper" if re.search("paper|mark|brightest", path) else "adaptive"
    families: dict[str, Kernel] = {"median": MedianKernel(8), "network": NetworkKernel(rule), "scan": ScanKernel(rule)}
    return [kernel for name, kernel in families.items() if name in path] or [KeypointKernel(rule, 16, 4)]


def compiles(path: str, kernel: Kernel) -> bool:
    """Tells whether the copy's file passes the lint or the compiler's warnings, which `make test` also demands."""
    with TemporaryDirectory() as name:
        if path.startswith("rtl"):
            ours = rtl.sources(kernel, Path(name))
            files = [COPY / file.relative_to(CHECKOUT) if file.is_relative_to(rtl.RTL) else file for file in ours]
            command = ["verilator", "--lint-only", "-Wall", "--top-module", kernel.name, *files]
        else:
            command = [*hls.COMPILER, "-Werror", "-fsyntax-only", "-DMPFAST_CHECKED_CHANNELS", "-I", name]
            command += ["-I", COPY / "hls", "-I", hls.HARNESS, "-isystem", hls.vendor_headers()]
            command += [hls.sources(kernel, Path(name))[0]]
        return not subprocess.run(command, capture_output=True, check=False).returncode


def memory_of(group: int) -> int:
    """Returns the bytes that a group of processes holds. A limit on their address space would stop the sanitizers."""
    pages = 0
    for path in Path("/proc").glob("[0-9]*/statm"):
        with suppress(OSError):  # the process has ended
            if os.getpgid(int(path.parent.name)) == group:
                pages += int(path.read_text().split()[1])
    return pages * mmap.PAGESIZE


def first_failure(tests: Iterable[str], seconds: float | None = None) -> str | None:
    """Runs tests in the copy, and returns the first that fails. After `seconds` without a verdict, one has hung."""
    command = [sys.executable, "-m", "pytest", "-vx", "--tb=no", "-p", "no:cacheprovider", *tests]
    settings = {"PYTHONPATH": str(COPY / "python"), "OMP_NUM_THREADS": "1", "COCOTB_MAX_FAILURES": "1"}
    log = FOLDER / "last.log"
    with log.open("w") as output:
        options = {"stdout": output, "stderr": subprocess.STDOUT, "start_new_session": True}
        process = subprocess.Popen(command, cwd=COPY, env=os.environ | settings, **options)
    try:
        while process.poll() is None:
            is_silent = seconds and time.time() - log.stat().st_mtime > seconds
            if is_silent or memory_of(process.pid) > MOST_MEMORY:
                return HUNG
            time.sleep(0.1)
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)  # with any simulator that it started
        process.wait()
    if process.returncode > 1:
        sys.exit(f"pytest could not run the benches: see {log}")
    begun = re.findall(r"^\S+::test_\S+", log.read_text(errors="replace"), re.MULTILINE)
    return begun[-1] if process.returncode else None  # also where the faulty kernel crashed it


def verdict_on(fault: Fault, seconds: float) -> str:
    source, simulators = COPY / fault.path, COPY / "build" / "simulators"
    sound, built = source.read_text(), set(simulators.glob("*"))
    source.write_text(fault.planted_in(sound))
    try:
        if not all(compiles(fault.path, kernel) for kernel in kernels_with(fault.path)):
            return NO_BUILD
        return first_failure(benches_for(fault.path), seconds) or MISSED
    finally:
        source.write_text(sound)
        for library in set(simulators.glob("*.so")) - built:
            library.unlink()


def judge(faults: Sequence[Fault], args: argparse.Namespace) -> dict[Fault, str]:
    """Returns the verdicts on the first `args.count` faults that compile, or on as many as time allows."""
    record = FOLDER / "verdicts.jsonl"
    lines = record.read_text().splitlines() if record.exists() and not args.afresh else []
    known = {Fault(*fields): verdict for *fields, verdict in map(json.loads, lines)}
    verdicts, deadline = dict[Fault, str](), time.monotonic() + 60 * args.minutes
    for fault in faults:
        if len(verdicts) == args.count:
            break
        if fault not in known or (args.again and known[fault] in (MISSED, HUNG)):
            if time.monotonic() > deadline:
                break
            started, known[fault] = time.monotonic(), verdict_on(fault, args.patience)
            with record.open("a") as file:
                print(json.dumps([*fault, known[fault]]), file=file)
            print(f"{fault.path}:{fault.line}: {known[fault]} ({time.monotonic() - started:.0f} s)", flush=True)
        if known[fault] != NO_BUILD:
            verdicts[fault] = known[fault]
    return verdicts


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--count", type=int, default=200, help="of faults that compile (default: %(default)s)")
    parser.add_argument("--only", default="", metavar="WORD", help="only files with this in their path")
    parser.add_argument("--once-missed", action="store_true", help="the faults that once passed every bench instead")
    parser.add_argument("--minutes", type=float, default=float("inf"), help="after which no further fault is begun")
    parser.add_argument("--patience", type=float, default=240, help="the seconds after which a bench has hung")
    parser.add_argument("--again", action="store_true", help="try again the faults that were missed or hung a bench")
    parser.add_argument("--afresh", action="store_true", help="ignore all earlier verdicts")
    parser.add_argument("--trust", action="store_true", help="do not check first that the benches pass without a fault")
    args = parser.parse_args()
    copy_checkout()
    faults = [
        each for each in (once_missed(COPY) if args.once_missed else draw(COPY, args.seed)) if args.only in each.path
    ]
    paths = sorted({fault.path for fault in faults})
    if not args.trust and (failure := first_failure(sorted({test for path in paths for test in benches_for(path)}))):
        sys.exit(f"{failure} fails without any fault")
    verdicts = judge(faults, args)
    missed = [fault for fault, verdict in verdicts.items() if verdict == MISSED]
    print(f"simulated: {len(verdicts) - len(missed)} of {len(verdicts)} faults were caught")
    if missed:
        print("These were missed. Some may change no behaviour, which only reading can tell.", *missed, sep="\n")
    return int(bool(missed))


if __name__ == "__main__":
    sys.exit(main())
