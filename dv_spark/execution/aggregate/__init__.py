"""Partial aggregates, computed inside the scan."""
