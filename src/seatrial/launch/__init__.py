"""Attempts: freezing them, submitting them, supervising them and completing their records."""
