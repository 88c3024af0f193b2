"""Simulated parts photographed without devices, as data for training and for trials."""
