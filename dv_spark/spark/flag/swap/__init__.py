"""Beside a connector: lets it resolve each table, and swaps only the scan."""
