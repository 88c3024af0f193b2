"""Raw frames in, checked and registered views out."""
