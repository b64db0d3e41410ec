"""What runs on each node of an attempt, around the trainer."""
