"""Where the real release registers the cameras and joints of an arm."""
