"""What several agents are built from."""
