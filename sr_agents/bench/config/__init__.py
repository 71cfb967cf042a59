"""A benchmark's config file, and the classes, envs and data that it names."""
