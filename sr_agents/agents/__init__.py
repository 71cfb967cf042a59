"""The agents: one base class with one training loop, and a file for each agent."""
