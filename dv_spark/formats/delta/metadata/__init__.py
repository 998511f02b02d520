"""Reads the log: commits, checkpoints, protocol and schema."""
