"""The dv-spark command."""
