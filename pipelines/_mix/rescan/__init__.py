"""From a finished chain back to its documents, to judge them again."""
