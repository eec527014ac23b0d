"""Plots and the HTML report, made from labelled arrays."""
