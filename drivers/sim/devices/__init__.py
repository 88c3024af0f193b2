"""The driver interfaces, served from one simulated world."""
