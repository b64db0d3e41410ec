"""Finding a recipe by its name or path."""

from pathlib import Path

from seatrial.config.base import nearest
from seatrial.config.reading import read_text, read_yaml, validate
from seatrial.config.recipe import Recipe
from seatrial.errors import InputError
from seatrial.shipped import SHIPPED

_FOLDERS = (SHIPPED / "config/recipes", Path("config/recipes"))


def recipe_path(name_or_path: str | Path) -> Path:
    text = str(name_or_path).strip()
    if "/" in text or text.lower().endswith((".yaml", ".yml")):
        return Path(text).expanduser().absolute()
    known = {path.stem.lower(): path for folder in _FOLDERS for path in sorted(folder.glob("*.y*ml"))}
    if text.lower() not in known:
        raise InputError(f"There is no recipe named {text!r}. {nearest(text, list(known))}")
    return known[text.lower()].absolute()


def is_shipped(name_or_path: str) -> bool:
    """Tell whether a recipe comes with Seatrial, and so changes with an upgrade."""
    return recipe_path(name_or_path).resolve().is_relative_to(SHIPPED.resolve() / "config/recipes")


def shipped_recipes() -> list[Recipe]:
    return [load_recipe(path) for path in sorted(_FOLDERS[0].glob("*.yaml"))]


def load_recipe(name_or_path: str | Path) -> Recipe:
    path = recipe_path(name_or_path)
    recipe = validate(Recipe, read_yaml(path), str(path))
    if evaluate := recipe.evaluate:
        texts = {Path(name).name: read_text(_beside(path, name)) for name in evaluate.files}
        recipe = recipe.model_copy(update={"evaluate": evaluate.model_copy(update={"texts": texts})})
    if recipe.embedded is None:
        return recipe
    return recipe.model_copy(update={"embedded": str((path.parent / recipe.embedded).resolve())})


def _beside(recipe_file: Path, name: str) -> Path:
    """Find a file that a recipe names. A copy of a shipped recipe may go on using the shipped one."""
    own, shipped = (folder / Path(name).expanduser() for folder in (recipe_file.parent, _FOLDERS[0]))
    return shipped if shipped.is_file() and not own.exists() else own
