"""A Spark data source in two halves: Java forwards pushdown, and Python answers it."""
