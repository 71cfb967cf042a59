"""The tabular successor representation."""
