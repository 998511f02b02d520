"""`upsert`, and the changes that it is given."""
