"""The Spark jobs behind `delete`, `upsert` and `migrate`."""
