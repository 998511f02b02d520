"""Writes data files, delete files and vectors."""
