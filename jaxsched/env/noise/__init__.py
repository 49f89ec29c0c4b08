"""Noise: its place in `Params`, an episode's random draws, and estimates of speed."""
