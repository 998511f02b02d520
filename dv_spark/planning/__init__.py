"""What the driver does with a snapshot: it decides what a scan reads, and packs tasks."""
