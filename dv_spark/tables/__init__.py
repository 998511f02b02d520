"""Table metadata, turned into one format-neutral snapshot."""
