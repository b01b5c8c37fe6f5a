"""Values and rules. Nothing here does I/O or starts a thread."""
