"""Matches deletes to data files, and rules files out."""
