"""The bisect's search, on random histories with merges."""

import math

from hypothesis import given, settings
from hypothesis import strategies as st

from seatrial.releases.bisect.search import Search

quick = settings(derandomize=True, database=None, deadline=None, max_examples=150)


def line(length):
    return {str(index): [str(index - 1)] for index in reversed(range(length))}


@st.composite
def histories(draw):
    """Each commit before its parents. The first has all the others as ancestors; -1 is the good commit."""
    parents = {}
    for index in range(draw(st.integers(0, 40))):
        earlier = st.integers(max(-1, index - 6), index - 1)
        parents[str(index)] = [str(each) for each in draw(st.sets(earlier, min_size=1, max_size=2))]
    parents["tip"] = [each for each in parents if not any(each in own for own in parents.values())]
    return dict(reversed(parents.items()))


def descendants(parents, culprit):
    found = {culprit}
    for commit in reversed(parents):
        found |= {commit} if found & set(parents[commit]) else set()
    return found


def bisect(parents, bad, ways=1, broken=()):
    search, rounds = Search(parents), []
    while chosen := search.next(ways):
        rounds.append(chosen)
        for commit in chosen:
            assert commit not in search.marks
            search.marks[commit] = "skip" if commit in broken else "bad" if commit in bad else "good"
    return search, rounds


@quick
@given(histories(), st.integers(1, 4), st.data())
def test_the_culprit_is_found_within_the_cost_that_was_announced(parents, ways, data):
    culprit = data.draw(st.sampled_from(list(parents)))
    search, rounds = bisect(parents, descendants(parents, culprit), ways)
    assert search.candidates == [culprit]
    assert all(len(chosen) <= ways for chosen in rounds)
    assert len(search.marks) <= Search(parents).most_tries(ways)


@quick
@given(histories(), st.data())
def test_skipped_commits_can_hide_the_culprit_but_never_put_the_blame_on_another(parents, data):
    culprit = data.draw(st.sampled_from(list(parents)))
    bad, broken = descendants(parents, culprit), data.draw(st.sets(st.sampled_from(list(parents)))) - {"tip"}
    newest, *others = bisect(parents, bad, data.draw(st.integers(1, 3)), broken)[0].candidates
    assert culprit in (newest, *others)
    assert newest in bad and set(others) <= broken


@quick
@given(histories(), st.data())
def test_of_two_culprits_one_is_found_whose_parents_are_good(parents, data):
    culprits = data.draw(st.lists(st.sampled_from(list(parents)), min_size=2, max_size=2))
    bad = descendants(parents, culprits[0]) | descendants(parents, culprits[1])
    (found,) = bisect(parents, bad, data.draw(st.integers(1, 3)))[0].candidates
    assert found in bad and not bad & set(parents[found])


@quick
@given(st.integers(1, 300), st.integers(1, 5), st.data())
def test_a_straight_history_takes_a_logarithm_of_rounds(length, ways, data):
    culprit = data.draw(st.integers(0, length - 1))
    rounds = bisect(line(length), set(map(str, range(culprit, length))), ways)[1]
    assert not rounds or (ways + 1) ** (len(rounds) - 1) < length
    assert Search(line(length)).most_tries(1) == math.ceil(math.log2(length))


def test_a_long_broken_stretch_is_not_tried_commit_by_commit():
    broken = set(map(str, range(30, 55)))
    search, _ = bisect(line(80), set(map(str, range(70, 80))), broken=broken)
    assert search.candidates == ["70"]
    assert len(broken & search.marks.keys()) <= 8


def test_stored_commits_can_be_chosen_first():
    assert Search(line(100)).next(1, among={"3", "80", "99"}) == ["80"]
