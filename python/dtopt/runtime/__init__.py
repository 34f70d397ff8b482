"""Python's side of the runtime: jobs, and their control channel."""
