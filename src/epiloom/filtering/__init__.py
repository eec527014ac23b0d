"""Filters, on any `StateSpace`."""
