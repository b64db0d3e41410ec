import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from seatrial.config.logs import LogFormat
from seatrial.diagnosis.reading import patterns_for
from seatrial.logs.blocks import BLOCK, LogFile
from seatrial.logs.line_filter import LONGEST_LINE, LineFilter
from seatrial.logs.literals import required_phrases

BUILT_IN = [pattern for group in patterns_for(LogFormat()).groups for pattern in group]
patterns = st.recursive(
    st.sampled_from(["a", "B", "ab", "é", ".", "[ab]", r"\b", "(?!a)"]),
    lambda inner: st.builds(
        str.format, st.sampled_from(["{}{}", "(?:{}|{})", "({})?{}", "({})+{}", "(?i:{}){}"]), inner, inner
    ),
    max_leaves=6,
)


def filtered(tmp_path, content, pattern="Traceback"):
    (tmp_path / "log").write_bytes(content)
    return [line for _, line, _ in LineFilter([[pattern]]).lines(LogFile(tmp_path / "log"), lambda: False)]


@settings(derandomize=True, deadline=None, database=None, max_examples=300)
@given(patterns, st.lists(st.text("aAbBé ", max_size=6), min_size=20, max_size=20))
def test_no_matching_text_lacks_a_required_phrase(pattern, texts):
    for text in texts:
        assert not re.search(pattern, text) or any(
            phrase in text.lower() for phrase in required_phrases(pattern)
        )


def test_built_in_patterns_have_long_phrases_but_for_the_words_that_must_do():
    phrases = {phrase for pattern in BUILT_IN for phrase in required_phrases(pattern)}
    assert {phrase for phrase in phrases if len(phrase) < 5} == {"loss", "%|"}


def test_pattern_with_no_phrase_sees_every_line(tmp_path):
    assert filtered(tmp_path, b"1\r\n2\r3", r"\d+") == ["1", "2", "3"]


def test_colour_codes_and_bad_bytes_hide_nothing(tmp_path):
    assert filtered(tmp_path, b"noise\n\xff Trace\x1b[1;31mback\0\nnoise") == ["\ufffd Traceback"]


@pytest.mark.parametrize("before", [BLOCK - 4, 2 * BLOCK - 4, 3 * BLOCK + 7])
def test_phrase_is_found_wherever_a_long_line_is_cut(tmp_path, before):
    lines = filtered(tmp_path, b"x" * before + b"Traceback" + b"x" * BLOCK)
    assert any("Traceback" in line for line in lines)
    assert max(map(len, lines)) <= LONGEST_LINE
