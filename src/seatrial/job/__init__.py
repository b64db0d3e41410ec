"""What runs inside an allocation: the supervisor, and an agent on each node."""
