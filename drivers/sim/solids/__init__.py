"""Simulated parts shaped by a CAD mesh: several faces, side walls, occlusion and shadows."""
