"""Switches off each rule of the decision in turn, and names a test that notices. Exits with 1 if none does."""

import argparse
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

from decision_rules import RULES

HERE = Path(__file__).parent
TESTS = [*sorted(HERE.parent.glob("pipeline/test_*.py")), HERE.parent / "beamtime/test_resolution_and_ice.py"]


def first_failure(files, environment, *options):
    """Returns the first test that fails, or None if all pass."""
    command = [sys.executable, "-m", "pytest", "-qx", "--tb=line", "-rf", "-p", "no:cacheprovider", *options, *files]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment, cwd=HERE.parents[1])
    if not done.returncode:
        return None
    failed = re.search(r"^FAILED (.+?)(?: - |$)", done.stdout, re.MULTILINE)
    if not failed or re.search(r"^E +(NameError|SyntaxError|numba)", done.stdout, re.MULTILINE):
        sys.exit(f"{environment} broke the code, which is not switching a rule off:\n{done.stdout}{done.stderr}")
    return failed[1]


def noticed_by(rule):
    likely_first = sorted(TESTS, key=lambda path: path.stem != f"test_{rule.tested_in}")
    paths = os.pathsep.join(filter(None, (str(HERE), os.environ.get("PYTHONPATH"))))
    environment = {"MPFAST_MUTANT": rule.name, "PYTHONPATH": paths, "OMP_NUM_THREADS": "1"}
    with TemporaryDirectory() as cache:  # the usual cache holds the code with the rule, and must go on doing so
        environment |= {"NUMBA_CACHE_DIR": cache} if rule.is_compiled() else {}
        return first_failure(likely_first, environment, "-p", "switch_off")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="only the rules whose names or modules hold one of these")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--trust", action="store_true", help="do not check first that the tests pass with every rule")
    args = parser.parse_args()
    rules = [rule for rule in RULES if any(word in f"{rule.module} {rule.name}" for word in args.words or [""])]
    if not args.trust and (failure := first_failure(TESTS, {}, "--numprocesses", str(args.jobs))):
        sys.exit(f"{failure} fails with every rule in place")
    unnoticed = 0
    with ThreadPoolExecutor(args.jobs) as pool:
        for rule, test in zip(rules, pool.map(noticed_by, rules), strict=True):
            unnoticed += not test
            print(f"{rule.name}: {test or 'NO TEST NOTICES'}", flush=True)
    print(f"{len(rules) - unnoticed} of {len(rules)} rules are noticed by a test")
    return int(unnoticed > 0)


if __name__ == "__main__":
    sys.exit(main())
