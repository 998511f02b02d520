"""Turns the settings of Hadoop and Iceberg into those of AWS's Python clients."""
