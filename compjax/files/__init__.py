"""The files that compjax writes: whole or not at all, and never over a file of the user."""
