"""The `lerobot` layout: reading, checking and writing LeRobot v2.0, v2.1 and v3.0."""
