"""Writes the checkpoints of a Delta table."""
