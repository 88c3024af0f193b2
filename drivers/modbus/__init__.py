"""Modbus TCP and RTU, for the panel and the stepper drive."""
