"""Writes the five thaumatin stills of the test data as a run in bitshuffle-LZ4, a fifth of it hits."""

import argparse
from pathlib import Path

import h5py

from mpfast.readers.images import read_image
from mpfast.results.chunks import compress, create_stack, write_chunk


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("test_data", type=Path)
    parser.add_argument("output", type=Path)
    parser.add_argument("--frames", type=int, default=450)
    args = parser.parse_args()
    stills = [read_image(path) for path in sorted(args.test_data.glob("real/frames/thau_*"))]
    *hits, first_blank, second_blank = (compress(still, "bslz4") for still in stills)
    with h5py.File(args.output, "w") as file:
        stack = create_stack(file, "/entry/data/data", stills[0].shape, stills[0].dtype, "bslz4", args.frames)
        for row in range(args.frames):
            write_chunk(stack, row, (first_blank, second_blank)[row % 2] if row % 5 else hits[row // 5 % len(hits)])


if __name__ == "__main__":
    main()
