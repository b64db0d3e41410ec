import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from seatrial.backends.slurm.sacct import KINDS, parse_sacct, read_ending
from seatrial.runs.ending import Exit

SEEDED = settings(derandomize=True, deadline=None, database=None)
ROW = Exit(
    job_id="77", kind="completed", state="COMPLETED", exit_code="0:0", elapsed="1-02:03:04", nodes="n[1,3-4]"
)


@pytest.mark.parametrize(
    "text",
    [
        "77|COMPLETED|0:0|1-02:03:04|n[1,3-4]|",
        "\ufeffJobID|State|ExitCode|Elapsed|NodeList\r\n\r\n77|COMPLETED|0:0|1-02:03:04|n[1,3-4]\r\n",
        "sacct: warning: slow\n77   COMPLETED   0:0 1-02:03:04   n[1,3-4] ",
        "NodeList|Elapsed|JobName|ExitCode|State|JobID\nn[1,3-4]|1-02:03:04|FAILED|0:0|COMPLETED|77",
        "jobid,state,exitcode,elapsed,nodelist\n77,completed,0:0,1-02:03:04,n[1,3-4]",
        'JobID;JobName;State;ExitCode;Elapsed;NodeList\n"77";"a, b";"COMPLETED";"0:0";1-02:03:04;n[1,3-4]',
        "77  train  gpu  research  96  COMPLETED  0:0  1-02:03:04  n[1,3-4]",
        "JobID  Account     State ExitCode    Elapsed NodeList\n"
        "----- -------- --------- -------- ---------- --------\n"
        "77             COMPLETED      0:0 1-02:03:04 n[1,3-4]",
    ],
)
def test_each_layout_gives_the_same_row(text):
    assert parse_sacct(text) == [ROW]


def test_rows_in_another_order_need_their_header_and_the_error_says_how_to_save_them():
    ending = read_ending("77|COMPLETED|05:00|1:0\n", "rows.txt")
    assert ending.job is None
    assert "rows.txt has no row" in ending.gaps[0] and "sacct -j ID --parsable2" in ending.gaps[0]


def test_elapsed_can_be_days_long():
    assert ROW.elapsed_seconds == 93784


def test_cut_states_are_completed_and_the_canceller_is_kept():
    rows = parse_sacct(
        "7_1 OUT_OF_ME+ 0:125 00:01 n1\n7+0 CANCELLED by 1001 0:0 00:00 None assigned\n7.bat+ CANCELLED+ 0:15"
    )
    assert [(row.state, row.cancelled_by, row.kind) for row in rows] == [
        ("OUT_OF_MEMORY", None, "out_of_memory"),
        ("CANCELLED", "1001", "cancelled"),
        ("CANCELLED", None, "cancelled"),
    ]


rows = st.builds(
    lambda **cells: Exit(kind=KINDS[cells["state"]], **cells),
    job_id=st.sampled_from(["7", "7_12", "7+1", "7.batch", "7_[1-9%2]", "local-5"]),
    state=st.sampled_from(list(KINDS)),
    exit_code=st.builds("{}:{}".format, st.integers(0, 255), st.integers(0, 125)),
    elapsed=st.sampled_from(["00:00:00", "12-23:59:59", "05:00"]),
    nodes=st.sampled_from(["n1", "a[1-3,7],b2", "None assigned"]),
)


@SEEDED
@given(st.lists(rows, max_size=4), st.sampled_from(["|", " ", "    ", "\t"]), st.booleans())
def test_rows_survive_any_layout(rows, separator, header):
    lines = ["JobID|State|ExitCode|Elapsed|NodeList"] * header + [row.line for row in rows]
    assert parse_sacct("\n".join(lines).replace("|", separator)) == rows


@SEEDED
@given(
    st.lists(
        st.sampled_from(["State", "ExitCode", "JobID", "7", "0:0", "|", " ", "--", "\n", "FAILED"])
        | st.text(max_size=3),
        max_size=40,
    )
)
def test_garbage_never_yields_a_completed_job(pieces):
    assert all(row.state != "COMPLETED" for row in parse_sacct("".join(pieces)))
