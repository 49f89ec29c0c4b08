"""List heuristics on the host, with nothing to compile."""
