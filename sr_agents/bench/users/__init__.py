"""Problems of the kind that users bring: their own goals, and their own logs."""
