"""Datasets: from a source to the tree that a trainer reads, and their audit."""
