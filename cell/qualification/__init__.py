"""Showing that a recipe sorts known parts rightly, and holding production to that."""
