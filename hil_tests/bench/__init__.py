"""What the tests work with: the devices, the technician, the camera as a gauge, and motion."""
