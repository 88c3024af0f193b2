"""The daemon with a simulated operator, and a live view of it."""
