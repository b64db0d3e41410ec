"""OmniDreams' command line, asset lookup and checkpoint folders, in front of the reference trainer."""

import argparse
import os
import subprocess
import sys
from pathlib import Path

from reference_trainer.train import main

EXPERIMENTS = {
    "causal_cosmos2_2B_single_view_chunk2_t24_hdmap_vae": "causal_student",
    "teacher_cosmos2_2B_single_view_t24_hdmap_vae": "bidirectional_teacher",
    "cosmos_v2_2b_SF_res720p_fps30_i2v_hdmap_chunk2_vae_encode_loc6_release": "self_forcing",
}
TOKENIZER = ["nvidia/Cosmos-Predict2-2B-Video2World", "tokenizer/tokenizer.pth"]


def lay_out_as_omnidreams():
    from reference_trainer import checkpoints

    initialise, save, load = checkpoints.Checkpoints.__init__, checkpoints.save, checkpoints.load

    def in_project_folder(self, job_name, *rest, **named):
        initialise(self, job_name, *rest, **named)
        self.folder = Path(
            os.environ["IMAGINAIRE_OUTPUT_ROOT"], "project/omnidreams", job_name, "checkpoints"
        )
        self.latest = self.folder / self.latest.name

    def save_in_parts(state, checkpoint_id):
        save(state, checkpoint_id=checkpoint_id / "model")
        for part in ("optim", "scheduler", "trainer"):
            save({"part": part}, checkpoint_id=checkpoint_id / part)

    checkpoints.Checkpoints.__init__ = in_project_folder
    checkpoints.save = save_in_parts
    checkpoints.load = lambda state, checkpoint_id: load(state, checkpoint_id=checkpoint_id / "model")


parser = argparse.ArgumentParser()
parser.add_argument("--config", required=True)
parser.add_argument("--dryrun", action="store_true")
parser.add_argument("overrides", nargs="*")
arguments = parser.parse_args()
given = dict(override.split("=", 1) for override in arguments.overrides)
assert given.pop("dataloader_val.data_root") == given["dataloader_train.data_root"]
given |= {"experiment": EXPERIMENTS[given["experiment"]], "trainer.device": "cpu"}
given |= dict(zip(("model.pretrained.repo", "model.pretrained.filename"), TOKENIZER, strict=True))
sys.argv[1:] = [f"{key}={value}" for key, value in given.items()]
if arguments.dryrun:
    sys.argv += ["--cfg", "job"]
else:
    assert os.environ["WRAPPED_BY_THE_RELEASE"]
    if os.environ["RANK"] == "0":
        subprocess.run(["uvx", "hf>=1.3.5", "download", *TOKENIZER, "--quiet"], check=True)
    lay_out_as_omnidreams()
main()
