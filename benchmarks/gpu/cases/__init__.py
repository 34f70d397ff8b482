"""The modules of the check and their expected values. This runs at pack time."""
