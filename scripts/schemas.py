"""Writes workflow/schemas from the models: `python -m scripts.schemas`."""

import json

from seatrial.config.recipe import Recipe
from seatrial.config.settings import Settings
from seatrial.runs.report import Report
from seatrial.shipped import SHIPPED


def schemas() -> dict[str, str]:
    models = {"config": Settings, "recipe": Recipe, "report": Report}
    return {
        f"workflow/schemas/{name}.schema.json": json.dumps(model.model_json_schema(), indent=1) + "\n"
        for name, model in models.items()
    }


if __name__ == "__main__":
    for path, text in schemas().items():
        (SHIPPED / path).write_text(text)
