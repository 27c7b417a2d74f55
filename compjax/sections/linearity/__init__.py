"""The linearity section: forward and reverse probes, and their transfer beyond a domain."""
