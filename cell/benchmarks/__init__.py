"""Measurements of speed, run by `cell bench`."""
