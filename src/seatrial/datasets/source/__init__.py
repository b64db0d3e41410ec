"""A source as it is: its files, their digests, and the clips that can be used."""
