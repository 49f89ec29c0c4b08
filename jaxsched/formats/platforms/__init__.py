"""Devices and links, as files and options describe them."""
