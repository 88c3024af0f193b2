"""Raw frames in; flaws in millimetres and a verdict out."""
