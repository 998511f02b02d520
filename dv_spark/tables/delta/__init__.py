"""Delta Lake: from the transaction log to a snapshot."""
