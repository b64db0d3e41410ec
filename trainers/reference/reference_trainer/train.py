"""The entry point: `torchrun ... -m reference_trainer.train experiment=NAME [KEY=VALUE ...]`."""

import argparse
import gc
import sys

from hydra.errors import HydraException
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from reference_trainer.config import Config, load


def main() -> None:
    parser = argparse.ArgumentParser(prog="reference_trainer.train", description=__doc__)
    parser.add_argument("--cfg", choices=["job"], help="print the composed config and exit")
    parser.add_argument("--resolve", action="store_true", help="as in Hydra; values are always resolved")
    parser.add_argument("overrides", nargs="*", help="Hydra overrides")
    arguments = parser.parse_intermixed_args()
    if arguments.cfg:
        _show(arguments.overrides)
    else:
        _run(load(arguments.overrides))


def _show(overrides: list[str]) -> None:
    try:
        print(OmegaConf.to_yaml(load(overrides)), end="")
    except (HydraException, OmegaConfBaseException, ValueError) as error:
        sys.exit(f"{type(error).__name__}: {error}\n{error.__cause__ or ''}".rstrip())


def _run(config: Config) -> None:
    # Importing torch takes seconds, which a login node's check of the config should not pay.
    # Collecting garbage among its million objects, then and at exit, would add a second or two.
    gc.disable()
    from reference_trainer.loop import train

    gc.freeze()
    gc.enable()
    train(config)


if __name__ == "__main__":
    main()
