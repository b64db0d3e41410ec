from pathlib import Path

import pytest

from seatrial.config.load import Sources, load
from seatrial.errors import InputError


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def read(text, encoding="utf-8", **values):
        (tmp_path / "c.yaml").write_bytes(text.encode(encoding))
        return load(Sources(files=[tmp_path / "c.yaml"], values=values))[0]

    return read


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_a_file_saved_on_windows_reads_the_same(read, encoding):
    assert read("# née\r\n\r\nGPUs: 8  # two\r\nTier: DryRun\r\n", encoding) == read("gpus: 8\ntier: dryrun")


def test_accept_takes_one_unmeasured_check_in_any_spelling(read):
    for text in ("cpu,unmeasured:data", "[CPU, unmeasured:data]", "\n- cpu\n- unmeasured: data"):
        assert read(f"accept: {text}").accept == ["cpu", "unmeasured:data"]
    with pytest.raises(InputError, match="Did you mean 'unmeasured:resume'"):
        read("accept: unmeasured:resuming")


def test_a_file_that_is_not_utf_8_is_named(read):
    with pytest.raises(InputError, match=r"c\.yaml, line 1: this is not UTF-8"):
        read("gpus: 8", "utf-16")


@pytest.mark.parametrize("text", ["slurm:\n\u00a0\u00a0time: 5", "tier: dryrun\ngpus:\u00a08"])
def test_a_pasted_no_break_space_is_named_and_never_misread(read, text):
    with pytest.raises(InputError, match="line 2: there is a no-break space"):
        read(text)


@pytest.mark.parametrize("key", ["release_dir", "release_ref", "recipe", "baseline"])
def test_a_password_under_the_wrong_key_is_refused_and_not_shown(read, key):
    with pytest.raises(InputError, match=f"`{key}` holds a password") as refused:
        read(f"{key}: https://me:s3cret@example.org/a.git")
    assert "s3cret" not in str(refused.value)


@pytest.mark.parametrize(
    "text", ["[8, 16]", "8,16", "8, 16", "[8,\u00a016]", '"16 8"', "['8', 16, 8]", "\n  - 8\n  - 16"]
)
def test_gpus_in_any_spelling(read, text):
    assert read(f"gpus: {text}").gpus == [8, 16]


@pytest.mark.parametrize(
    ("text", "minutes"),
    [
        ("1:30:00", 90),
        ("90", 90),
        ("'01:30:00'", 90),
        ("1h30m", 90),
        ("10:30", 11),
        ("2-00", 2880),
        ("1-1:1:0", 1501),
    ],
)
def test_times_mean_what_they_mean_to_slurm(read, text, minutes):
    assert read(f"slurm:\n  time: {text}").slurm.time == minutes


def test_text_that_yaml_would_take_for_something_else_stays_text(read):
    slurm = read("slurm: {account: 0123, partition: no, qos: 1e3}").slurm
    assert (slurm.account, slurm.partition, slurm.qos) == ("0123", "no", "1e3")


def test_names_in_any_case_and_paths_with_a_tilde_and_spaces(read):
    settings = read("experiments: e3, e1\nfloors: {e1: 4}\ncache_dir: ~/my cache")
    assert (settings.experiments, settings.floors) == (["E1", "E3"], {"E1": 4})
    assert settings.cache_dir == Path.home() / "my cache"


@pytest.mark.parametrize(
    ("text", "table"),
    [
        ("[a.b=1]", {"all": ["a.b=1"]}),
        ("a.b=1", {"all": ["a.b=1"]}),
        ("{a.b: 1e-4, c: {d: [1, 2]}}", {"all": ["a.b=1e-4", "c.d=[1,2]"]}),
        ("{all: [a=1], e2: {b: true}}", {"all": ["a=1"], "E2": ["b=true"]}),
    ],
)
def test_overrides_as_a_list_or_a_mapping(read, text, table):
    assert read(f"overrides: {text}").overrides == table


def test_the_command_line_wins_key_by_key(read):
    slurm = read("slurm: {account: a, partition: b}", slurm={"partition": "c"}).slurm
    assert (slurm.account, slurm.partition) == ("a", "c")


BOMB = "a: &a [x, x, x, x, x, x, x, x]\n" + "".join(
    f"{new}: &{new} [{', '.join([f'*{old}'] * 8)}]\n" for old, new in zip("abcdefgh", "bcdefghi", strict=True)
)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("gpus: 8\ntier: dryrun\ngpus: 16", "line 3: duplicate key 'gpus', first given on line 1"),
        ("slurm:\n  partiton: a", "Did you mean 'partition'"),
        ("supervisor: {watchdog: {factr: 2}}", "Did you mean 'factor'"),
        ("experiments: E4", "has no 'E4'"),
        ("overrides: {E4: [a=1]}", "not an experiment"),
        ("gpus: 0", "greater than 0"),
        ("gpus: eight", "valid integer"),
        ("gpus: 8\n\ttier: x", "line 2"),
        ("- a list", "key: value"),
        ("# nothing", "holds no settings"),
        ("slurm: {time: soon}", "not a time limit"),
        ("slurm: {account: 'a; reboot'}", "not a name that Slurm uses"),
        ("release_dir: somewhere", "`recipe` is not"),
        ("recipe: refrence", "Did you mean 'reference'"),
        ("results_dir: cache/results", "a cache wipe would lose it"),
        ("site: {variables: {HF_TOKEN: x}}", "Export it in your shell"),
        ("a: " + "[" * 3000, "nested more than"),
        (BOMB, "over the limit"),
    ],
    ids=lambda value: value[:30],
)
def test_a_mistake_is_named(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


def test_all_mistakes_are_named_at_once(read):
    with pytest.raises(InputError) as caught:
        read("gpsu: 8\ntier: quick\nretries: -1")
    assert len(caught.value.problems) == 3
