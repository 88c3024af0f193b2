"""The turntable under the part."""
