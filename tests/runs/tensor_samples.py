"""Checkpoint files in torch's formats, written without torch."""

import io
import json
import pickle
import zipfile
from types import SimpleNamespace

import numpy as np

VALUES = np.arange(1, 65, dtype="<f4")


class FloatStorage:
    def __init__(self, key, size):
        self.key, self.size = key, size


class Index:
    def __init__(self, fqn, offset):
        self.fqn, self.offset = fqn, offset


class _Pickler(pickle.Pickler):
    def persistent_id(self, value):
        return (
            ("storage", FloatStorage, value.key, "cpu", value.size)
            if isinstance(value, FloatStorage)
            else None
        )


def torch_file(tensors, **others):
    data, index = io.BytesIO(), io.BytesIO()
    storages = {name: FloatStorage(str(key), each.size) for key, (name, each) in enumerate(tensors.items())}
    _Pickler(index, 2).dump(storages | others)
    with zipfile.ZipFile(data, "w") as file:
        file.writestr("archive/data.pkl", index.getvalue())
        for key, values in enumerate(tensors.values()):
            file.writestr(f"archive/data/{key}", values.tobytes())
    return data.getvalue()


def zipped(folder, values=VALUES, name="layer.weight"):
    (folder / "model.pt").write_bytes(torch_file({name: values}))
    return [folder / "model.pt"]


def safetensors_file(tensors, dtype="F32"):
    header, at = {}, 0
    for name, values in tensors.items():
        header[name], at = {"dtype": dtype, "data_offsets": [at, at + values.nbytes]}, at + values.nbytes
    text = json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + b"".join(each.tobytes() for each in tensors.values())


def safetensors(folder, values=VALUES, name="layer.weight"):
    (folder / "model.safetensors").write_bytes(safetensors_file({name: values}))
    return [folder / "model.safetensors"]


def distributed(folder, values=VALUES, name="layer.weight", before=(VALUES,), after=(), index=".metadata"):
    """Write a flat tensor in parts, of which `values` is one."""
    shards, at = {}, 0
    for rank, part in enumerate((*before, values, *after)):
        size = (folder / f"__{rank}_0.distcp").write_bytes(torch_file({"": part}))
        shards[Index(name, (at,))] = SimpleNamespace(
            relative_path=f"__{rank}_0.distcp", offset=0, length=size
        )
        at += part.size
    (folder / index).write_bytes(pickle.dumps(SimpleNamespace(storage_data=shards)))
    return [folder / index, folder / f"__{len(before)}_0.distcp"]
