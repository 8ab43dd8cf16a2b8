"""Turns the unexplained peaks of a frame into a decision."""
