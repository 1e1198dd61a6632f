"""What each command takes, calls and prints. A function's docstring is its help."""
