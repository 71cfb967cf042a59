"""What a task is, how samples are labelled for it, and what is checked."""
