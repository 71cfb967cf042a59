"""Plots. Each returns a matplotlib `Figure` and leaves pyplot and its global state alone."""
