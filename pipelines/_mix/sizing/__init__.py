"""The shares and the lengths that the sources' epoch caps allow."""
