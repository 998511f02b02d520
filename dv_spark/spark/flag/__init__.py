"""Serves a job's own reads while `spark.dv.enabled` is on."""
