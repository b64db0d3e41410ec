import json

from hypothesis import given, settings
from hypothesis import strategies as st

from seatrial.runs.markers import Checkpoint, End, Start
from seatrial.runs.verdict import Judgement
from tests.diagnosis.jobs import (
    COMPLETED,
    FAILED,
    OOM,
    PEER_GONE,
    SIGNAL,
    TIMEOUT,
    judge,
    marks,
    nfs_cleanup,
    notice,
    steps,
    stop,
    torchrun_saw,
    traceback,
    watchdog,
)
from tests.diagnosis.test_signatures import LOOK_ALIKES, WORDINGS

SEEDED = settings(derandomize=True, deadline=None, max_examples=200, database=None)

OURS = marks(Start(world=1, gpus_per_node=1, floor=5), Checkpoint(path="/c", size=1))
ENDINGS = [
    ("", COMPLETED),
    (nfs_cleanup(), COMPLETED),
    (notice() + traceback(SIGNAL) * 2, TIMEOUT),
    (
        OURS
        + marks(stop("evidence"))
        + traceback(PEER_GONE, 1)
        + torchrun_saw(1, 1)
        + marks(End(exit_code=1)),
        COMPLETED,
    ),
]
REAL = [
    traceback(OOM, 1),
    traceback("KeyError: 1"),
    "OSError: bad\n",
    watchdog(1),
    "Traceback (most recent call last):\n",
]
PIECES = [
    *REAL,
    *LOOK_ALIKES,
    notice(),
    notice(""),
    nfs_cleanup(),
    traceback(SIGNAL),
    torchrun_saw(-9, 2),
    OURS,
]
LINES = sorted({line for piece in [*PIECES, steps(3)] for line in piece.splitlines(True)})

failures = st.sampled_from(REAL) | st.sampled_from([traceback(message, 2) for _, message in WORDINGS])
cut_lines = st.builds(lambda line, end: line[:end].encode(), st.sampled_from(LINES), st.integers(0, 300))
garbled = st.lists(cut_lines | st.binary(max_size=20), max_size=25).map(b"".join)


def insert(text, piece, where):
    lines = text.splitlines(True)
    index = where % (len(lines) + 1)
    return "".join([*lines[:index], piece, *lines[index:]])


@SEEDED
@given(garbled, garbled, garbled | st.sampled_from([COMPLETED, FAILED, TIMEOUT]))
def test_any_bytes_give_a_judgement_that_survives_json(out, err, sacct):
    result = judge(out, err, sacct)
    assert Judgement(**json.loads(result.model_dump_json())) == result
    assert (result.verdict == "FAIL") == bool(result.cause and result.remedy and result.evidence)


@SEEDED
@given(
    st.lists(st.sampled_from(PIECES), max_size=4),
    st.sampled_from([*ENDINGS, ("", FAILED)]),
    failures,
    st.integers(0, 99),
)
def test_adding_a_failure_anywhere_never_leaves_a_pass(pieces, ending, failure, where):
    err = insert("".join(pieces) + ending[0], failure, where)
    assert judge(err=err, sacct=ending[1], waive=["nfs_cleanup"]).verdict == "FAIL"


@SEEDED
@given(st.sampled_from(ENDINGS), st.sampled_from(LOOK_ALIKES), st.integers(0, 99))
def test_adding_a_look_alike_anywhere_keeps_a_pass(ending, line, where):
    assert judge(err=insert(ending[0], line, where), sacct=ending[1], waive=["nfs_cleanup"]).verdict == "PASS"


@SEEDED
@given(
    st.sampled_from(WORDINGS),
    st.sampled_from(["", " 0: ", "[default3]:"]),
    st.sampled_from(["\n", "\r\n", "\x1b[0m\n"]),
)
def test_prefixes_colours_and_line_ends_change_nothing(wording, prefix, end):
    def dressed(text):
        return "".join(prefix + line + end for line in text.splitlines())

    result = judge(dressed(steps()), dressed(traceback(wording[1], 3)), FAILED)
    assert (result.cause, result.rank, result.iters) == (wording[0], 3, 20)
