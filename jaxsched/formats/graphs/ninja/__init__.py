"""Ninja builds: `build.ninja` has the commands, and `.ninja_log` their times."""
