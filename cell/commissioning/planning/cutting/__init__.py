"""Cuts a mesh into faces, each of which is one chart."""
