"""Measures the lens, and where the camera, table and LCD are."""
