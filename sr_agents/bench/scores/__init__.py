"""The scores that a config can ask for."""
