"""Typed expressions, for filters and for the inputs of aggregates, and their evaluation."""
