"""What a trainer's command runs inside: nothing, environment modules, or a container."""

from seatrial.runtimes.apptainer import Apptainer
from seatrial.runtimes.base import Image, Runtime
from seatrial.runtimes.modules import Modules
from seatrial.runtimes.pyxis import Pyxis


def runtime_for(
    modules: list[str], image: Image | None = None, *, node: str = "", name: str = "", gpus: bool = False
) -> Runtime:
    """Return the runtime for a site's modules and container. `name` is unique to the attempt and node."""
    inner = Runtime()
    if image:
        inner = Pyxis(image, node, name) if image.runtime == "pyxis" else Apptainer(image, gpus)
    return Modules(modules, inner) if modules else inner
