"""The glue between the scan and PySpark."""
