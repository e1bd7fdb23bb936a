"""How many rows each source gets in each step, exactly."""

MAX_ROWS = 2**20
MAX_SOURCES = 4096
MAX_STEPS = 2**31
