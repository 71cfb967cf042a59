"""The forward-backward agents, FB and FB π-Switch, on shared networks."""
