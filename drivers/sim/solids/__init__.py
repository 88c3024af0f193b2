"""Simulated parts of any shape, from a CAD mesh: curves, walls, occlusion and shadows."""
