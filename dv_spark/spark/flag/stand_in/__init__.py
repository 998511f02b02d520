"""Without a connector's jar: takes its place, and resolves tables in Python."""
