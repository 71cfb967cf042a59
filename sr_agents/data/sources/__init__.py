"""The ways in. OGBench's two, `data.download` and `data.generate`, are public and lie one level up."""
