"""Schedules and traces, as JSON and CSV."""
