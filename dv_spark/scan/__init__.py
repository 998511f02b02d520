"""What executors do to read: fetch ahead, decode, mask and project."""
