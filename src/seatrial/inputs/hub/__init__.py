"""Files from a model hub: access, tokens, pins and downloads."""
