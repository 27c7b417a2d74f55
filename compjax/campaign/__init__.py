"""Many analyses: a configuration, its jobs, and their comparison."""
