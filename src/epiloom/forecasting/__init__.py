"""Forecasts from any posterior, and the format that hubs take them in."""
