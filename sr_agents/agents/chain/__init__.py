"""ChainSwitch: a planner over landmarks, and a low level that steers."""
