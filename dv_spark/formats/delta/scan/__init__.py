"""Turns add actions into files to read, and rules files out."""
