"""Each table format's side of `Snapshot` and `Transaction`. `opening.py` picks the format."""
