"""Assembles the running cell from its settings: devices, inference, storage and logs."""
