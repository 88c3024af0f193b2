"""What a technician runs on the real cell."""
