"""From what the user has, in files or in Python, to one checked `Dataset`."""
