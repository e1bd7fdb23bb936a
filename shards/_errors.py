"""The one error that a user's input can cause."""


class ShardError(ValueError):
    """A problem that the user can mend. The message names the place and the remedy."""
