"""The soft actor-critic that learns any single reward."""
