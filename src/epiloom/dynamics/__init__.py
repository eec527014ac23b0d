"""Turns a model into steps in time, and into a `StateSpace`."""
