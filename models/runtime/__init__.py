"""Bundles, and running them without torch."""
