"""`purge`: rewrites data files without their deleted rows."""
