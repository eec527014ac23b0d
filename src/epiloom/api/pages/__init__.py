"""Chooses what the page of each kind of result says and shows."""
