"""All that differs between versions of Spark and its connectors, or that they keep private."""
