"""Read a built mix back, trusting nothing that the run said about it."""
