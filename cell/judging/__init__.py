"""Evidence in, defects in millimetres and a verdict out."""
