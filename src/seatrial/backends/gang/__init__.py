"""What the back ends with no launcher of their own share: a keeper on each node holds the job together."""
