"""Reads what a range of commits changed."""
