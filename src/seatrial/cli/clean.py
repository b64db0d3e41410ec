"""`seatrial clean`: free the disk of what no pipeline needs any more."""

from typing import Annotated

import typer
from rich.filesize import decimal

from seatrial.cli.options import ConfigFiles, ConfigValues, Profile, sources_from
from seatrial.cli.tables import print_table
from seatrial.plan.matrix import load_plan
from seatrial.releases.cleaning import list_items, remove


def clean(
    dry_run: Annotated[bool, typer.Option("--dry-run", "-n", help="Only show what would go.")] = False,
    configfile: ConfigFiles = None,
    config: ConfigValues = None,
    profile: Profile = None,
) -> None:
    """Remove old environments, releases, datasets and checkpoints. Logs, verdicts and reports stay."""
    plan = load_plan(sources_from(configfile, config, profile))
    sizes = {item: item.size for item in list_items(plan)}
    # Sizing can take minutes, in which another command may have come to need something.
    old = [item for item in (sizes if dry_run else list_items(plan)) if item in sizes and not item.kept_for]
    verb = "would remove" if dry_run else "removed"
    if not dry_run:
        remove(old, plan.settings)
    print_table(
        [
            (verb if item in old else "kept", item.kind, decimal(size), str(item.path), item.kept_for or "")
            for item, size in sizes.items()
        ]
    )
    total = decimal(sum(sizes[item] for item in old))
    print(
        f"{verb.capitalize()} {total} in {len(old)} of {len(sizes)} items." if old else "Nothing to remove."
    )
