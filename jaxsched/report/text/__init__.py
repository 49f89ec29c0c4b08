"""Summaries and tables for a terminal."""
