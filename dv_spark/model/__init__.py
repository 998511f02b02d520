"""The words that every table format shares. Nothing here reads or writes a file."""
