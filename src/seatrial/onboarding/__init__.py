"""`seatrial recipe new`: learning a recipe from a command, by watching it and varying its settings."""
