"""What executors do: fetch, check, decode, aggregate and write."""
