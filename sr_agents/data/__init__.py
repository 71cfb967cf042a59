"""Transitions: the observation codec, the dataset, its sources and sampling."""
