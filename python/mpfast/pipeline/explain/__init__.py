"""Explains peaks as streaks, rings, ice or faults of the detector, so that they are no evidence of a crystal."""
