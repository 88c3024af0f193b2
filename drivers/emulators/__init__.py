"""Serves the simulated cell on the real devices' wire protocols, on loopback."""
