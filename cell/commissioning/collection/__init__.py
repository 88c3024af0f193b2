"""Storing parts for training, before any model exists."""
