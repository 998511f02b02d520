"""What executors do to produce vectors, delete files and data files."""
