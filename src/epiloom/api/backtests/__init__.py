"""Forecasts of the past, each from what was known at its time."""
