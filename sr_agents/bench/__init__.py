"""Benchmarks: a config file names agents, envs and seeds, each run leaves a record, and the records make a report."""
