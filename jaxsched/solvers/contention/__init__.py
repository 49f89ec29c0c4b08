"""A search for a schedule that is good when transfers share links."""
