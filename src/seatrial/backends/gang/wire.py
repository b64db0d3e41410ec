"""The messages that keepers and relays exchange, and the variables that a job's processes get."""

KEY_VARIABLE = "SEATRIAL_JOB_SECRET"
"""Holds the job's private key and its certificate, as PEM."""
FOLDER_VARIABLE = "SEATRIAL_JOB"
TASK_VARIABLE = "SEATRIAL_TASK"
NODE_VARIABLE = "SEATRIAL_NODE"

# The first byte of each message says what it is.
# Between the first keeper and another, whose connection begins with JOIN:
JOIN = b"j"
START = b"s"
HEARTBEAT = b"p"
SIGNALLED = b"t"
END = b"e"
# Between a relay and a keeper, whose connection begins with RUN and the tasks as JSON.
# The three streams go by their file descriptors' numbers.
RUN = b"r"
INPUT = b"0"
OUTPUT = b"1"
ERRORS = b"2"
EXIT = b"x"
