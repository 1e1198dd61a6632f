"""What the docks decide, as plain objects and functions that need no Qt."""
