"""Jobs as the pods of an Indexed Job or a PyTorchJob."""
