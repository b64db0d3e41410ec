"""Files in, verdict out."""
