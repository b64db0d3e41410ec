import os

import numpy as np
import pytest

from seatrial.runs import checkpoint_contents
from seatrial.runs.checkpoint_contents import examine
from seatrial.runs.floats import decode
from tests.runs.tensor_samples import VALUES, distributed, safetensors, safetensors_file, torch_file, zipped

FORMATS = pytest.mark.parametrize("write", [distributed, zipped, safetensors])


def looked_at(folder):
    return examine([folder], folder.parent)


@FORMATS
def test_sound_weights_are_read_whole(tmp_path, write):
    write(tmp_path)
    contents = looked_at(tmp_path)
    assert (contents.damage, contents.bytes_read) == (None, contents.bytes_stored)
    assert (contents.tensors, contents.weight_dtypes) == (1, ["float32"])  # in however many shards


@pytest.mark.parametrize(
    ("dtype", "nan", "largest", "value"),
    [("F8_E4M3", 0xFF, 0x7E, 448), ("F8_E5M2", 0x7D, 0x7B, 57344), ("F8_E4M3FNUZ", 0x80, 0xFF, -240)],
)
def test_float8_values_are_read(tmp_path, dtype, nan, largest, value):
    assert decode(bytes([largest, 0]), dtype) == [value, 0]
    for code, damage in ((largest, None), (nan, "model.safetensors holds NaN in a.weight.")):
        file = tmp_path / "model.safetensors"
        file.write_bytes(safetensors_file({"a.weight": np.array([1, 2, code], "u1")}, dtype))
        assert examine([file], tmp_path).damage == damage


@pytest.mark.parametrize(("neighbours", "is_padding"), [(np.ones(200, "<f4"), True), (VALUES[:9], False)])
def test_nan_in_a_gap_of_a_flat_buffer_is_no_damage_but_in_an_even_shard_it_is(
    tmp_path, neighbours, is_padding
):
    distributed(tmp_path, np.full(9, np.nan, "<f4"), "exp_avg", before=[neighbours], after=[neighbours])
    contents = looked_at(tmp_path)
    assert (contents.nan_in_padding == "exp_avg", contents.damage is None) == (is_padding, is_padding)


@FORMATS
@pytest.mark.parametrize(
    ("name", "value", "words"),
    [
        ("layer.weight", np.nan, "NaN in layer.weight"),
        ("layer.weight", np.inf, "infinite"),
        ("mask", -np.inf, None),
    ],
)
def test_one_bad_value_is_damage_but_a_mask_is_not(tmp_path, write, name, value, words):
    write(tmp_path, np.append(VALUES, np.float32(value)), name)
    damage = looked_at(tmp_path).damage
    assert words in damage if words else damage is None


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b"", "is empty"),
        (bytes(100), "only NUL bytes"),
        (b"saved the weights\n", "plain text"),
        (torch_file({"w": VALUES})[:-40], "cut short"),
        (torch_file({"w": VALUES}).replace(VALUES.tobytes(), bytes(VALUES.nbytes)), "other values"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_holds_no_tensors_is_named_beside_a_good_one(tmp_path, data, words):
    zipped(tmp_path)
    (tmp_path / "rank1.pt").write_bytes(data)
    damage = looked_at(tmp_path).damage
    assert "rank1.pt" in damage
    assert words in damage


@pytest.mark.parametrize(("scale", "damage"), [(0, "every weight in model.pt is zero."), (1, None)])
def test_one_layer_may_be_zero_but_not_all(tmp_path, scale, damage):
    tensors = {"gate.weight": VALUES * 0, "body.weight": VALUES * scale, "exp_avg": VALUES}
    (tmp_path / "model.pt").write_bytes(torch_file(tensors))
    assert examine([tmp_path / "model.pt"], tmp_path).damage == damage


def test_no_pickled_code_is_run(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    (tmp_path / "model.pt").write_bytes(torch_file({"w": VALUES}, extra=MakesAFolder()))
    assert (looked_at(tmp_path).tensors, (tmp_path / "made").exists()) == (1, False)


def test_a_large_checkpoint_is_sampled_up_to_its_end(tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoint_contents, "BUDGET", 1 << 14)
    values = np.ones(1 << 20, "<f4")
    safetensors(tmp_path, values)
    assert looked_at(tmp_path).bytes_read < 1 << 15
    values[-1] = np.nan
    safetensors(tmp_path, values)
    assert "NaN" in looked_at(tmp_path).damage


@pytest.mark.parametrize(("name", "counted"), [("layer.weight", 1), ("step", 0)])
def test_a_single_value_counts_only_as_a_weight(tmp_path, name, counted):
    zipped(tmp_path, VALUES[:1], name)
    assert looked_at(tmp_path).tensors == counted
