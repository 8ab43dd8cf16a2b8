"""Learns a detector from a few frames: its noise, gain, conditioning and background."""
