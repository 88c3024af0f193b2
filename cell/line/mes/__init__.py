"""Telegrams to the manufacturing execution system."""
