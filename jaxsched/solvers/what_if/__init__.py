"""Answers that come from scheduling again: what would help most, and how many devices."""
