"""The layouts that are known by their file names. LeRobot, which has metadata, is a package of its own."""
