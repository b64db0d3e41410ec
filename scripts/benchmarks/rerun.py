"""A rerun with nothing to do, with 18 finished runs and many clips staged, against an empty workflow."""

import os
import shutil
from pathlib import Path

from scripts.benchmarks.toy import best_seconds, toy_project

TARGETS = {10_000: 1.5, 100_000: 1.5}
LINKS_TO_A_FILE = 10_000


def add_clips(sample: Path, folder: Path, numbers: range) -> None:
    """Each clip is three files. They are hard links to a few, so that staging them is quick."""
    for kind in ("video", "hdmap", "caption"):
        original = min(sample.glob(f"{kind}/*/*"))
        camera = folder / kind / original.parent.name
        camera.mkdir(parents=True, exist_ok=True)
        for number in numbers:
            path = camera / f"clip{number:06d}{original.suffix}"
            if number % LINKS_TO_A_FILE == 0:
                first = shutil.copyfile(original, path)
            else:
                os.link(first, path)


def main() -> None:
    with toy_project(experiments=18) as project:
        project.run("stage")
        sample, made = next(project.cache.glob("datasets/trees/*/")), 0
        # With an input that exists, Snakemake has nothing to do; with none, it would run the rule as a job.
        (project.folder / "empty.smk").write_text("rule all:\n    input: 'empty.smk'\n")
        project.configure(dataset={"path": "clips", "audit": False}, overrides=["data=none"])
        for clips, target in TARGETS.items():
            add_clips(sample, project.folder / "clips", range(made, clips))
            made = clips
            assert len(project.run().trained) == 18
            assert "Nothing to be done" in project.run().output
            ours, empty = best_seconds(project.run, lambda: project.run("--snakefile", "empty.smk"))
            print(
                f"rerun with 18 runs and {clips:,} clips: {ours:.2f} s, {ours / empty:.2f}x the empty "
                f"workflow's {empty:.2f} s (target: at most {target}x)",
                flush=True,
            )


if __name__ == "__main__":
    main()
