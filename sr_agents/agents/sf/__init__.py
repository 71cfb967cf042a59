"""Deep successor features, and routing among existing policies."""
