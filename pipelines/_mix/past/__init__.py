"""What a changed recipe takes over from frozen steps, read from their folders."""
