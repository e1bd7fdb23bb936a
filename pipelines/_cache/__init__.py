"""Results stored under a hash of their inputs. Safe to delete, and never trusted unchecked."""
