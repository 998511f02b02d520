"""The store contract, and a backend for each kind of store."""
