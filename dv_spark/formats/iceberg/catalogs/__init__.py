"""Loads, creates and commits tables, with one adapter for each kind of catalog."""
