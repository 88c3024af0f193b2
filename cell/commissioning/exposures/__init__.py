"""Finds the exposure time of each of a recipe's lights."""
