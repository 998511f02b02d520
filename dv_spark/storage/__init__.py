"""Paths, filesystems, byte ranges and the per-process cache."""
