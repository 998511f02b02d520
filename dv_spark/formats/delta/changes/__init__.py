"""Finds the files that each commit of a range changed."""
