"""Published figures and claims, one module each."""
