from types import SimpleNamespace

from seatrial.config.launch import Checkpoints
from seatrial.job.saves import Saves
from tests.runs.tensor_samples import VALUES, safetensors_file


def test_a_folder_that_looked_complete_and_goes_on_growing_is_waited_for(tmp_path):
    spec = SimpleNamespace(output_dir=tmp_path, checkpoints=Checkpoints(glob="iter_*"), resume=None)
    saves, progress = Saves(SimpleNamespace(spec=spec)), SimpleNamespace(first_step=1)
    (folder := tmp_path / "iter_10").mkdir()
    (folder / "config.json").write_text("{}")
    assert (len(saves.scan(progress)), saves.parts_to_come) == (1, False)
    (folder / "model-00001-of-00002.safetensors").write_bytes(safetensors_file({"a": VALUES}))
    assert (saves.scan(progress), saves.parts_to_come) == ([], True)
    assert "one of 2 files" in saves.damage(trainer_finished=True)
