"""From a suite's runs to their records."""
