"""Stands in for UniRL: its Hydra keys, log lines and checkpoints, with a Ray actor on each node."""

import json
import logging
import os
import pickle
import subprocess
from pathlib import Path

import hydra

log = logging.getLogger("unirl.trainer.diffusion")


class Worker:
    def __init__(self):
        self.weight = 0.0

    def node(self):
        return os.environ.get("SLURMD_NODENAME") or os.environ["SEATRIAL_NODE"]

    def has_bootstrap_config(self):
        return Path("~/ray_bootstrap_config.yaml").expanduser().exists()

    def rollout(self):
        self.weight += 0.1 * (1 - self.weight)
        return self.weight


def show_token():
    token = os.environ["RAY_AUTH_TOKEN"]
    listed = subprocess.run(["ps", "-eww", "-o", "args"], capture_output=True, text=True).stdout
    log.info("the token %s is on a command line: %s", token, token in listed)
    wrong = subprocess.run(["ray", "status"], env=os.environ | {"RAY_AUTH_TOKEN": "0"}, capture_output=True)
    log.info("a wrong token is refused: %s", b"Authentication" in wrong.stdout + wrong.stderr)


@hydra.main(version_base=None, config_path="../examples")
def main(cfg):
    import ray

    ray.init()
    assert Path(cfg.model, "model_index.json").exists()
    nodes = cfg.num_devices // cfg.devices_per_node
    group = ray.util.placement_group([{"CPU": 1}] * nodes, strategy="STRICT_SPREAD")
    strategy = ray.util.scheduling_strategies.PlacementGroupSchedulingStrategy(group)
    actor = ray.remote(num_cpus=1, scheduling_strategy=strategy)(Worker)
    workers = [actor.remote() for _ in range(nodes)]
    log.info("workers on %s", sorted(ray.get([worker.node.remote() for worker in workers])))
    found = all(ray.get([worker.has_bootstrap_config.remote() for worker in workers]))
    log.info("the services' HOME has ray_bootstrap_config.yaml: %s", found)
    done = int(cfg.load_dir.rpartition("-")[2]) if "load_dir" in cfg else 0
    if not done:
        show_token()
    for step in range(done + 1, cfg.num_rollouts + 1):
        reward = sum(ray.get([worker.rollout.remote() for worker in workers])) / nodes
        log.info(f"rollout {step}/{cfg.num_rollouts}  reward={reward:.4f}  loss={-reward:.4f} gn=0.1000")
        if step % cfg.save_interval == 0 or step == cfg.num_rollouts:
            folder = Path(cfg.save_dir, f"checkpoint-{step}")
            log.info(f"Saving checkpoint at rollout {step}/{cfg.num_rollouts} -> {folder}")
            folder.mkdir()
            (folder / "checkpoint.pt").write_bytes(pickle.dumps({"reward": reward}))
            (folder / "trainer_state.json").write_text(json.dumps({"step": step}))
    # So short a run could exit during the first import of Ray's log thread, which then prints a traceback.
    ray.shutdown()


if __name__ == "__main__":
    main()
