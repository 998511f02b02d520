"""Builds and commits the next version of the log."""
