"""The jobs that change or audit a table."""
