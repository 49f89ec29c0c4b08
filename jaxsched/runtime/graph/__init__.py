"""Buffers and tasks, and the task graph that follows from their reads and writes."""
