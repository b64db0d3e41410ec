"""What a trainer's command runs inside: nothing, environment modules, or a container."""

from seatrial.runtimes.base import Image, Runtime
from seatrial.runtimes.modules import Modules
from seatrial.runtimes.pyxis import Pyxis


def runtime_for(modules: list[str], image: Image | None = None, node: str = "") -> Runtime:
    """Return the runtime for a site's modules and container, on the node of that name."""
    inner = Pyxis(image, node) if image else Runtime()
    return Modules(modules, inner) if modules else inner
