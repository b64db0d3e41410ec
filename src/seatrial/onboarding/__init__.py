"""Writing a recipe from a command that trains, by watching it, changing its settings and rehearsing."""
