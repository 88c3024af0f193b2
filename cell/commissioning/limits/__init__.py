"""Changing a recipe's limits and zones beside a running cell."""
