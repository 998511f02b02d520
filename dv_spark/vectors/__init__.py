"""Deletion vector bytes in, positions out. Nothing here does I/O."""
