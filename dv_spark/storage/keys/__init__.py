"""The table that says what becomes of each setting of a store or a catalog."""
