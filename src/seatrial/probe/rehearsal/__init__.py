"""A rehearsal's faked world, in which one process is one rank of many. No judged run loads this.

Unlike the rest of the probe, it changes what the trainer does: it starts one rank in place of the launcher's
many, answers every collective itself, and ends the process after a few updates. It leaves an `Account`.
"""
