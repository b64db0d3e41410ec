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
    def __init__(self, fqn):
        self.fqn = fqn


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


def safetensors(folder, values=VALUES, name="layer.weight"):
    header = json.dumps({name: {"dtype": "F32", "data_offsets": [0, values.nbytes]}}).encode()
    (folder / "model.safetensors").write_bytes(len(header).to_bytes(8, "little") + header + values.tobytes())
    return [folder / "model.safetensors"]


def distributed(folder, values=VALUES, name="layer.weight"):
    shards = {}
    for rank, part in enumerate((VALUES, values)):
        size = (folder / f"__{rank}_0.distcp").write_bytes(torch_file({"": part}))
        shards[Index(name)] = SimpleNamespace(relative_path=f"__{rank}_0.distcp", offset=0, length=size)
    (folder / ".metadata").write_bytes(pickle.dumps(SimpleNamespace(storage_data=shards)))
    return [folder / ".metadata", folder / "__1_0.distcp"]
