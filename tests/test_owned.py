"""Nothing is deleted, moved or overwritten without proof that Seatrial made it."""

import pytest

from seatrial import owned
from seatrial.records import Record
from tests.support.cache_damage import contents


@pytest.fixture
def theirs(tmp_path):
    (tmp_path / "theirs").mkdir()
    (tmp_path / "theirs/work").write_text("three years")
    return tmp_path / "theirs"


@pytest.fixture(params=[False, True], ids=["marked inside", "marked beside"])
def ours(tmp_path, request):
    folder = owned.make_folder(tmp_path / "ours", mark_beside=request.param)
    owned.write(folder / "inner/file", "ours")
    return folder


CHANGES = {
    "remove the folder": lambda folder: owned.remove(folder / "."),
    "remove a file": lambda folder: owned.remove(folder / "work"),
    "write": lambda folder: owned.write(folder / "work", ""),
    "save a record": lambda folder: Record().save(folder / "work"),
    "truncate": lambda folder: owned.open_in_place(folder / "work", truncate=True),
    "edit": lambda folder: owned.open_to_edit(folder / "work"),
    "move": lambda folder: owned.move(folder / "work", folder / "elsewhere"),
    "take the folder": lambda folder: owned.make_folder(folder),
    "reserve a name": lambda folder: owned.reserve(folder, ["new", "work"]),
}


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_the_users_files_are_refused(theirs, change):
    with pytest.raises(owned.NotOursError, match="Seatrial did not make it"):
        change(theirs)
    assert contents(theirs) == {"work": b"three years"}


def test_a_link_or_a_dotted_path_leads_no_further_than_our_folder(ours, theirs):
    (ours / "link").symlink_to(theirs)
    for path in (ours / "link/work", ours / "../theirs/work", ours / "link/.."):
        with pytest.raises(owned.NotOursError):
            owned.remove(path)
    owned.remove(ours)
    assert contents(theirs.parent) == {"theirs/work": b"three years"}


def test_the_users_link_to_our_folder_is_theirs(ours, theirs):
    (theirs / "link").symlink_to(ours)
    with pytest.raises(owned.NotOursError):
        owned.remove(theirs / "link")


def test_a_mark_follows_a_move_and_goes_with_its_folder(ours, tmp_path):
    owned.move(ours, tmp_path / "moved")
    assert (owned.is_marked(tmp_path / "moved"), owned.is_marked(ours)) == (True, False)
    owned.remove(tmp_path / "moved")
    assert list(tmp_path.iterdir()) == []


def test_reserved_names_leave_the_rest_of_a_folder_to_the_user(theirs):
    owned.reserve(theirs, ["report"])
    for text in ("first", "second"):
        owned.write(theirs / "report", text)
    owned.discard(theirs / "work")
    assert contents(theirs, without=[owned.MARK]) == {"report": b"second", "work": b"three years"}


def test_a_folder_in_the_way_is_avoided_and_one_that_a_purge_emptied_is_used(theirs):
    assert owned.usable_place(theirs).name == "theirs-2"
    (theirs / "work").unlink()
    (theirs / "left/over").mkdir(parents=True)
    assert owned.usable_place(theirs) == theirs


def test_a_requested_output_is_written_with_no_mark_and_a_failed_write_loses_nothing(theirs):
    with pytest.raises(ZeroDivisionError), owned.replacing(theirs / "work", requested=True) as partial:
        partial.write_text("half")
        raise ZeroDivisionError
    assert contents(theirs) == {"work": b"three years"}
    owned.write(theirs / "work", "asked for", requested=True)
    assert contents(theirs) == {"work": b"asked for"}


def test_an_earlier_releases_record_proves_itself(tmp_path):
    (tmp_path / "record.json").write_text('{"format": 1}')
    (tmp_path / "other.json").write_text('{"name": "theirs"}')
    Record().save(tmp_path / "record.json")
    with pytest.raises(owned.NotOursError):
        Record().save(tmp_path / "other.json")
