"""From placed tasks to instructions."""
