"""Turns a file's vectors and delete files into masks over its rows."""
