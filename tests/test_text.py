import pytest

from seatrial.text import counted, some, spreadsheet_cell


@pytest.mark.parametrize(
    ("arguments", "text"),
    [
        ((1, "GPU"), "1 GPU"),
        ((0, "GPU"), "0 GPUs"),
        ((1200, "batch"), "1,200 batches"),
        ((2, "backward pass"), "2 backward passes"),
        ((2, "epoch"), "2 epochs"),
        ((2, "retry", "retries"), "2 retries"),
    ],
)
def test_a_noun_agrees_with_its_number(arguments, text):
    assert counted(*arguments) == text


def test_a_long_list_is_cut_short_and_the_rest_counted():
    assert some([]) == ""
    assert some(range(3), 3) == "0, 1, 2"
    assert some(range(1005)) == "0, 1, 2, 3, 4 and 1,000 more"
    assert some("ab", 1, "tensor") == "a and 1 more tensor"


@pytest.mark.parametrize("text", ["=1+1", "+1", "-1", "@SUM(A1)", "\tx", "\rx", "  =1", "\n=1"])
def test_a_formula_stays_text_in_a_spreadsheet(text):
    assert spreadsheet_cell(text) == f"'{text}"


@pytest.mark.parametrize("text", ["", "a=b", " a"])
def test_other_text_is_left_as_it_is(text):
    assert spreadsheet_cell(text) == text
