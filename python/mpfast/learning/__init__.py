"""Trains and evaluates the models that `pipeline.decide.model` applies, and audits what a run dropped."""
