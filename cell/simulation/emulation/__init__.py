"""The simulated cell behind its wire protocols, for the real drivers to be run against."""
