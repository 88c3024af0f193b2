"""The LCD that the camera sees mirrored in the part."""
