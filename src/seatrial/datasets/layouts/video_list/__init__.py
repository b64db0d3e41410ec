"""The `video_list` layout: videos, and a list of their paths and labels."""
