"""The composition section: do readouts work on combinations that they never saw?"""
