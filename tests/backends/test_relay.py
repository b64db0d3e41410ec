import os
import threading

from seatrial.job.keeper.tasks import pass_lines


def test_output_is_passed_whole_and_cut_only_at_the_end_of_a_line_or_of_a_very_long_one():
    pieces = [
        b"Iteration 1: Lo",
        b"ss 0.5\nIter",
        b"ation 2\n\r 10%",
        b"\r 20%",
        b"x" * 200_000,
        b"\nlast words",
    ]
    (read, write), sent = os.pipe(), []
    pump = threading.Thread(target=pass_lines, args=[os.fdopen(read, "rb"), sent.append])
    pump.start()
    with os.fdopen(write, "wb") as pipe:
        for piece in pieces:
            pipe.write(piece)
            pipe.flush()
            pump.join(0.01)
    pump.join()
    assert b"".join(sent) == b"".join(pieces)
    assert all(each.endswith((b"\n", b"\r")) or len(each) >= 1 << 16 for each in sent[:-1])
    assert max(map(len, sent)) <= 2 << 16
