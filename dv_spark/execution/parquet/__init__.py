"""Decodes one Parquet file into the table's columns."""
