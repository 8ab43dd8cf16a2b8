"""The files of a result folder, written a block at a time. `docs/reference/results.md` describes them."""

FORMAT_VERSION = 1
