"""The tallies that come with compjax."""
