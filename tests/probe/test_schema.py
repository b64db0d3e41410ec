"""Writing the probe's records and reading them back."""

import math
import os

from seatrial.job.flight_recorder import find_suspect
from seatrial.probe import schema
from seatrial.probe.early_checkpoint import keep_copy
from seatrial.probe.records import Records
from seatrial.runs.probe import read_processes, read_ranks

FORMAT_1 = """\
{"event":"process","time":1.0,"format":1,"node":null,"rank":1,"world":2}
{"event":"training","time":2.0,"torch":"2.9.0"}
{"event":"tensors","time":2.0,"tensors":[{"root":0,"name":"w","size":4,"dtype":"float32","optimizer":0,"group":0}]}
{"event":"weights","time":2.0,"when":"backward","updates":0,"backwards":1,"sums":[5],"norms":[NaN],"samples":[[1,1]]}
{"event":"update","time":3.0,"rates":[0.1,null],"updates":0,"backwards":1,"host_mb":9.5}
{"event":"weights","time":4.0,"when":"save","updates":1,"backwards":1,"sums":[6],"state":{"step":{"sums":[null]}}}
{"event":"exit","time":5.0}
"""


def test_records_of_format_1_are_read(tmp_path):
    (tmp_path / "1.jsonl").write_text(FORMAT_1)
    (rank,) = read_ranks(tmp_path)
    assert (rank.rank, rank.world, rank.updates, rank.moved, rank.last_active) == (1, 2, 1, {"w"}, 4.0)
    assert rank.learning_rates == {0: [0.1, None]}
    assert math.isnan(rank.by_name(rank.initial_weights.norms)["w"])
    assert rank.last(schema.Weights).state == {"step": schema.Summary([None])}


def test_what_is_written_is_read_back(tmp_path):
    written = [
        schema.Tensors([schema.TensorInfo("w", 2, "float32", root=0, shard=True)], {"packed": 8}),
        schema.Backward(1, 0, loss=math.inf, inputs=[(7, 2)], traits=["random"]),
        schema.Weights([3], state={"exp_avg": schema.Summary([None], [None], [None])}),
    ]
    records = Records(tmp_path)
    for record in written:
        records.write(record)
    (process,) = read_processes(tmp_path)
    assert [process.first(type(record)) for record in written] == written
    assert (process.first(schema.Header).format, process.unreadable) == (schema.FORMAT, {"packed": 8})


def test_a_damaged_line_is_a_fault_and_an_unfinished_last_line_is_not(tmp_path):
    (tmp_path / "1.jsonl").write_text(FORMAT_1.replace('"sums":[5]', '"sums":"five"'))
    (tmp_path / "2.jsonl").write_text(FORMAT_1[:-5])
    faults = [process.all(schema.Fault) for process in read_processes(tmp_path)]
    assert faults == [[schema.Fault("line 4 of 1.jsonl is damaged")], []]


def test_records_that_could_not_be_written_are_sent_later(tmp_path):
    records = Records(tmp_path / "absent")
    records.write(schema.Stepped(0))
    (tmp_path / "absent").mkdir()
    records.write(schema.Stepped(1))
    (process,) = read_processes(tmp_path / "absent")
    assert (len(process.all(schema.Header)), len(process.all(schema.Stepped))) == (1, 2)


def flight_records(folder, *calls_of_ranks):
    for rank, names in enumerate(calls_of_ranks):
        calls = [schema.Collective(number, name, [[4]]) for number, name in enumerate(names, 1)]
        Records(folder).write(schema.FlightRecord(rank, {"0": [0, 1, 2]}, {"0": calls}))


def test_flight_records_name_the_rank_that_never_joined(tmp_path):
    flight_records(tmp_path, ["all_reduce"] * 2, ["all_reduce"], ["all_reduce"] * 2)
    why = "rank 1 never joined collective 2 (all_reduce of 4), in which rank 0 waits"
    assert find_suspect(tmp_path).why == why


def test_flight_records_name_the_rank_that_made_another_call(tmp_path):
    flight_records(tmp_path, ["broadcast"], ["all_reduce"], ["all_reduce"])
    assert find_suspect(tmp_path).rank == 0


def test_the_copy_of_an_early_checkpoint_keeps_its_time_and_is_made_once(tmp_path):
    checkpoint, copy = tmp_path / "last.pt", tmp_path / "copy.pt"
    for text in ("first", "second"):
        checkpoint.write_text(text)
        os.utime(checkpoint, (len(text), len(text)))
        keep_copy(checkpoint, copy)
    assert (copy.read_text(), copy.stat().st_mtime) == ("first", 5)
