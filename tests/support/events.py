"""TensorBoard event files, written by tensorboardX's own writer."""

from tensorboardX import SummaryWriter


def write_events(folder, **scalars):
    """Write each tag's values from step 1 on, two seconds apart, and return the file. `__` stands for `/`."""
    before = set(folder.glob("*tfevents*"))
    with SummaryWriter(str(folder), filename_suffix=f".{len(before)}") as writer:
        for tag, values in scalars.items():
            for step, value in enumerate(values, 1):
                writer.add_scalar(tag.replace("__", "/"), value, step, walltime=1000 + 2 * step)
    (path,) = set(folder.glob("*tfevents*")) - before
    return path
