"""A small video diffusion transformer that trains, logs and saves as a real release does."""
