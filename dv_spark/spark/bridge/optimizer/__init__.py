"""The last rule of Spark's optimizer, which moves into a scan what Spark does not offer it."""
