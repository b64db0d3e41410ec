"""Reading TensorBoard's event files: whole, growing, cut short and damaged."""

import struct

from tensorboardX import FileWriter
from tensorboardX.proto.summary_pb2 import Summary
from tensorboardX.proto.tensor_pb2 import TensorProto

from seatrial.runs.event_files import EventFiles
from seatrial.runs.scalars import Scalars
from seatrial.runs.values import Values
from tests.support.events import write_events


def read(folder, was_stopped=False):
    return Scalars.read(EventFiles(folder), was_stopped)


def test_scalars_keep_their_digits_and_are_named_by_tag_or_by_folder_and_tag(tmp_path):
    write_events(tmp_path / "logs/train", accuracy=[0.1234567, 0.9], loss=[1, float("nan")])
    write_events(tmp_path / "logs/validation", accuracy=[0.5])
    scalars = read(tmp_path)
    assert scalars.values_of("train/accuracy") == {1: 0.1234567, 2: 0.9}
    assert scalars.values_of("validation/accuracy") == {1: 0.5}
    assert scalars.values_of("loss") == {1: 1, 2: None}


def test_scalars_that_are_written_as_tensors_are_read_and_texts_are_not(tmp_path):
    tensors = {
        "single": TensorProto(dtype="DT_FLOAT", float_val=[0.9]),
        "packed": TensorProto(dtype="DT_FLOAT", tensor_content=struct.pack("<f", 0.25)),
        "double": TensorProto(dtype="DT_DOUBLE", double_val=[0.123456789012]),
        "text": TensorProto(dtype="DT_STRING", string_val=[b"1.5"]),
    }
    writer = FileWriter(str(tmp_path))
    writer.add_summary(
        Summary(value=[Summary.Value(tag=tag, tensor=each) for tag, each in tensors.items()]), 7
    )
    writer.close()
    found = {each.tag: each.values[7] for each in read(tmp_path).series}
    assert found == {"single": 0.9, "packed": 0.25, "double": 0.123456789012}


def test_a_growing_file_gives_each_scalar_once_and_a_cut_is_excused_only_by_a_stop(tmp_path):
    path = write_events(tmp_path, loss=[3, 2, 1])
    whole, files = path.read_bytes(), EventFiles(tmp_path)
    path.write_bytes(whole[:-5])
    assert [scalar.value for scalar in files.new_scalars()] == [3, 2]
    assert read(tmp_path, was_stopped=True).damaged == []
    assert "ends in the middle of a record" in read(tmp_path).damaged[0]
    path.write_bytes(whole)
    assert [scalar.value for scalar in files.new_scalars()] == [1]
    assert list(EventFiles(tmp_path, only_new=True).new_scalars()) == []


def test_any_changed_byte_is_found(tmp_path):
    path = write_events(tmp_path, loss=[3, 2])
    whole = path.read_bytes()
    for index in range(len(whole)):
        path.write_bytes(whole[:index] + bytes([whole[index] ^ 0x40]) + whole[index + 1 :])
        assert "is damaged from byte" in read(tmp_path, was_stopped=True).damaged[0]


def test_a_long_series_is_thinned_evenly_and_a_restart_replaces_what_it_goes_back_over():
    values = Values(most=100)
    for step in range(1, 10_001):
        values.add(step, step)
    steps = list(values.by_step())
    assert (steps[0], steps[-1], len(steps) <= 100) == (1, 10_000, True)
    assert sum(step < 5_000 for step in steps) > len(steps) / 4
    values.add(2, -1)
    assert values.by_step() == {1: 1, 2: -1}
