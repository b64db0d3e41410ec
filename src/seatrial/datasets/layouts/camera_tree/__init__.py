"""The `camera_tree` layout: a video, an hdmap and a caption for each camera and clip."""
