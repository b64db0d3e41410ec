"""Finding the first commit that fails as a later one does."""
