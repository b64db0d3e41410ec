"""Reading, checking and encoding single video files with PyAV."""
