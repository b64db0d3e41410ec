"""All that can be found wrong before the queue. Each check returns findings, so that all show at once."""
