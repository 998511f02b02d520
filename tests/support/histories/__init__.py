"""Random histories of a table, and the changes that follow from the connectors' snapshots."""
