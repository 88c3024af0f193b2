"""The simulated cell: seeded parts, a ray-traced camera and devices that take time."""
