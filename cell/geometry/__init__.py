"""Transforms, the camera model, meshes and collision, with no knowledge of the cell."""
