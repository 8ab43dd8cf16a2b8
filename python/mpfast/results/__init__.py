"""Writes the files of a result folder a block at a time, and reads them back.

`docs/reference/results.md` describes the files.
"""

FORMAT_VERSION = 1
