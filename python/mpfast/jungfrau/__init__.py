"""JUNGFRAU's UDP packets, and the ring that puts them together into modules."""
