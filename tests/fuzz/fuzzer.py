"""Feeds each parser changed copies of a clean file. It must read them, or refuse them naming the file."""

import argparse
import os
import random
import sys
import warnings
from collections import Counter
from pathlib import Path

from parsers import targets
from rationing import Hang, rationed

from mpfast.errors import InputError


def outcome(use, path):
    try:
        with rationed():
            use(path)
    except InputError as error:
        if path.name in str(error) and not isinstance(error.__cause__, MemoryError):
            return "refused"
        return f"FAULT {error!r:.200}"
    except (Exception, Hang) as error:
        return f"FAULT {error!r:.200}"
    return "read"


def fuzz(name, target, seed, rounds):
    """Whether all went well. The first file with each fault is kept."""
    sample, mutate, store, use = target
    path, counts = Path(name), Counter()
    path.write_bytes(store(sample))
    use(path)
    for turn in range(rounds):
        path.write_bytes(store(mutate(sample, random.Random(f"{seed} {name} {turn}"))))
        counts[result := outcome(use, path)] += 1
        if result.startswith("FAULT") and counts[result] == 1:
            print(path.rename(f"{seed}-{turn}-{name}").absolute(), result)
    faults = rounds - counts["read"] - counts["refused"]
    print(f"{name}: {counts['read']} read, {counts['refused']} refused, {faults} faults", flush=True)
    return not faults


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=2000, help="files for each parser")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--folder", type=Path, required=True, help="for the files, and those that show a fault")
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    warnings.simplefilter("ignore")
    os.chdir(args.folder)
    passed = [fuzz(name, target, args.seed, args.rounds) for name, target in targets().items()]
    return not all(passed)


if __name__ == "__main__":
    sys.exit(main())
