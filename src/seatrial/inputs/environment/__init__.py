"""The trainer's Python environment: what is asked for, building it, and what it holds."""
