"""Write a chain of mixes in another trainer's format."""
