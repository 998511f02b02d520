"""Iceberg: from a folder, a metadata file or a catalog to a snapshot."""
