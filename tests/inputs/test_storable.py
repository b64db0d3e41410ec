import pytest

from seatrial.inputs.storable import storable


@pytest.mark.parametrize("value", ["4096", "true", "/data/a b", "conf/a.yaml", "a.yaml", "/a/lib:/b/lib:"])
def test_numbers_switches_and_paths_are_stored_as_they_are(value):
    assert storable("MAX_TOKEN" if value.isdecimal() else "X", value) == value


@pytest.mark.parametrize(
    "form",
    ["sesame{}", "https://example.org/sesame/{}", "https://me:pw@example.org/sesame{}", "a=sesame b={}"],
)
def test_other_text_is_not_stored_but_its_change_is_noticed(form):
    first, second = (storable("X", form.format(number)) for number in (1, 2))
    assert first != second
    assert "sesame" not in first


@pytest.mark.parametrize(
    ("name", "form"),
    [("AZURE_SAS", "se={0}&sig={0}"), ("WANDB_API", "{}" + "0a1b" * 10), ("DATA", "https://me:pw{}@host/v1")],
)
def test_a_renewed_secret_is_no_change(name, form):
    assert storable(name, form.format(1)) == storable(name, form.format(2))


def test_the_files_that_a_value_names_stay_readable():
    assert storable("ARGS", "--mode sesame --config=/x/a.yaml b.json").endswith(") /x/a.yaml b.json")
