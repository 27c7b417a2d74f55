"""The readouts section: a sweep over the rule's supports, and over their controls."""
