"""The six-axis arm that carries the sensor head."""
