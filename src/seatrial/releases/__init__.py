"""Work across releases: training at several commits, bisecting, and cleaning up after them."""
