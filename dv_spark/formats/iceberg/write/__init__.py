"""Builds the next snapshot, and commits it through a catalog."""
