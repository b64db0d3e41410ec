"""The report's departures from a release's defaults say what the config really makes of the recipe."""

from seatrial.report.grade import departures
from tests.recipes.test_commands import plan_of


def departures_of(recipe, **values):
    return "\n".join(departures(plan_of(recipe, **values)))


def test_a_value_of_the_recipes_is_named_beside_the_releases():
    assert "finetune: dataloader-num-workers is 8, not 2." in departures_of("groot")
    assert "grpo: save_interval is 25, not 0." in departures_of("unirl", tier="fullrun")
    assert "E2: trainer.run_validation is false, not true." in departures_of("omnidreams", tier="dryrun")


def test_a_value_that_the_release_has_too_is_no_departure():
    found = departures_of("omnidreams", checks={"resume": "off"})
    assert "E2: checkpoint.save_iter is 10, not 1000." in found
    assert "E1: checkpoint.save_iter" not in found


def test_a_users_override_takes_the_place_of_the_recipes_value():
    found = departures_of("groot", overrides=["--dataloader_num_workers 1"])
    assert "your override --dataloader_num_workers 1" in found
    assert "dataloader-num-workers is" not in found
    assert "is 200" not in departures_of("omnidreams", overrides=["dataloader_train.repeat_factor=3"])


def test_the_sites_environment_is_not_said_to_be_built(tmp_path):
    assert "built in the cache" in departures_of("omnidreams")
    assert "built in the cache" not in departures_of("omnidreams", site={"environment": str(tmp_path)})
