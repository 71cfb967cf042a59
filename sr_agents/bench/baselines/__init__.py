"""The baselines that stable-baselines3 lacks."""
