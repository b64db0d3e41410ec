import json

import pytest

from seatrial.secrets import hide, holds_secret, is_secret, redacted, secret_values, without_own_secrets

LETTERS = "abcdefghijklmnopqrstuvwxyz0123"


@pytest.mark.parametrize(
    "name",
    [
        *("HF_TOKEN", "WANDB_KEY", "WANDB_API_KEY", "SLACK_WEBHOOK_URL", "PGPASSWORD", "MYSQL_PWD"),
        *("GITHUB_PAT", "AWS_SECRET_ACCESS_KEY", "SENTRY_DSN", "ACME_KEY", "ACME_TOKEN"),
        *("--auth", "--wandb-key", "--hf-token", "--token", "logger.apiKey", "hub_token"),
    ],
)
def test_a_secret_is_known_by_its_name_in_any_spelling(name):
    assert is_secret(name)
    assert is_secret(name, "Made-Up")


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("max_tokens", "100000000"),
        ("TOKENIZERS_PARALLELISM", "false"),
        ("tokenizer.pad_token", "<|endoftext|>"),
        ("eos_token_id", "128001"),
        ("placeholder_token", "sks"),
        ("model.batch_key", "FrontCamera2"),
        ("camera_key", "observation.images.wrist_0"),
        ("CAMERA_KEY", "observation.images.top"),
        ("data.s3_key", "shards/run1/Train-000123.tar"),
        ("hf_key_prefix", "model."),
        ("run_key", "2026-01-31-ablation-7"),
        ("session_key", "user"),
        ("MAX_TOKEN", "4096"),
        ("MAX_TOKEN", "128k"),
        ("DDP_COMM_HOOK", "PowerSGD"),
        ("GOOGLE_CREDENTIALS", "/home/someone/projects/training/keys/google"),
        ("TOKEN_BUDGET", "100000000"),
        ("HF_TOKEN_PATH", "token.txt"),
        ("GOOGLE_APPLICATION_CREDENTIALS", "/etc/keys/a.json"),
        ("SSH_AUTH_SOCK", "agent.1"),
        ("GIT_AUTHOR_NAME", "Someone"),
        ("PWD", "/home/me"),
        ("use_auth_token", "true"),
        ("WANDB_API_KEY", "<inherited>"),
        ("wandb.api_key", "${oc.env:WANDB_API_KEY}"),
        ("RAY_AUTH_MODE", "token"),
        ("url", "ssh://git@example.org:22/a@b.git"),
        ("module", "hf_hub_download_with_a_long_name"),
    ],
)
def test_a_trainers_own_settings_and_references_are_no_secrets(name, value):
    assert not is_secret(name, value)


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("https://me:p@ss@example.org/simple", "https://me:[hidden]@example.org/simple"),
        ("redis://:letmein@example.org", "redis://:[hidden]@example.org"),
        (f"https://{LETTERS}@example.org/a.git", "https://[hidden]@example.org/a.git"),
        (f"é hf_{LETTERS}, ghp_{LETTERS}.", "é hf_[hidden], ghp_[hidden]."),
        (f"Authorization: Bearer hf_{LETTERS}", "Authorization: Bearer [hidden]"),
        (f"https://example.org/a?token={LETTERS}&b", "https://example.org/a?token=[hidden]&b"),
    ],
)
def test_a_secret_is_known_by_its_value_under_any_name(text, shown):
    assert is_secret("INDEX", text)
    assert hide(text) == shown
    assert not holds_secret(shown)


@pytest.mark.parametrize(
    "name", ["--acme-key", "acme.token", "ACME_TOKEN_READ", "API_KEY_TEAM", "TEAMS_HOOK", "WANDB_API"]
)
def test_a_doubtful_name_is_a_secret_if_its_value_looks_generated(name):
    assert is_secret(name, LETTERS)
    assert is_secret(name, "0a1b2c3d-0000-4000-8000-0a1b2c3d4e5f")


def test_a_secret_is_hidden_under_every_name_that_holds_it():
    environment = {"ACME_KEY": "Made-Up-Key", "OPTIONS": "-k Made-Up-Key", "INDEX": "http://me:pass%21word@x"}
    assert secret_values(environment) == {"Made-Up-Key", "pass%21word", "pass!word"}
    assert redacted(environment) == {"ACME_KEY": "(hidden)", "OPTIONS": "-k [hidden]", "INDEX": "(hidden)"}


def test_a_key_in_base64_is_no_path_for_beginning_with_a_slash():
    assert is_secret("AZURE_STORAGE_KEY", "/" + "MadeUp9Z" * 10 + "Up9Za==")


@pytest.mark.parametrize(
    "form",
    [
        *("+ WANDB_API_KEY=@", "export ACME_KEY='@' # mine", "ValueError: bad key HF_TOKEN=@, giving up"),
        *("{'AWS_SECRET_ACCESS_KEY': '@', 'loss': 0.5}", '{"apiKey":"@"}', r'"{\"password\": \"@\"}"'),
        *("  db_pw: @", "train.py --wandb-key @ --lr 1", "  wandb_api_key ........ @", "Args(hub_token='@')"),
        *("host=db password=@ port=5", "https://example.org/a?sv=1&sig=@&sp=r"),
    ],
)
def test_a_value_is_hidden_by_the_name_before_it(form):
    assert hide(form.replace("@", LETTERS)) == form.replace("@", "[hidden]")


@pytest.mark.parametrize(
    "line",
    [
        "step 10 | token_loss: 1.234567e-05 | TOKEN_RATE=12345.678/s | pass_at_1=0.12345678 | key=123456789",
        "pad_token: <|endoftext|>, hub_token=<HUB_TOKEN>, camera_key=observation.images.wrist_L",
        f"{{'__key__': '{LETTERS}', 'sample_key': '{LETTERS}', 'token': 'Paragraph'}}",
        "Missing key: model.layers.0.self_attn.q_proj.weight; unexpected key: Wav2Vec2ForPreTraining",
        "go.sh: line 3: HF_TOKEN: parameter null or not set",
        "Could not check the password: ConnectionRefusedError: no credentials provided",
        '    login(api_key=args.wandb_key, password=os.environ["DB_PASSWORD"], secret=MY_SECRET)',
        '{"secret": -Infinity, "said": "password=", "losses": [1.0, 2.0], "auth": 123456789}',
        "HF_TOKEN_PATH=/home/me/token WANDB_API_KEY=${WANDB_API_KEY} SECRET=[hidden] sig=SIGTERM",
    ],
)
def test_evidence_after_a_name_stays(line):
    assert hide(line) == line


@pytest.mark.parametrize(
    "text", ['PASSWORD="made up one"', "PASSWORD='made\"up\\one'", "PASSWORD=made-up-1\nnext"]
)
def test_a_line_of_json_still_parses_with_a_secret_hidden_in_it(text):
    record = json.loads(hide(json.dumps({"said": text, "api_key": 'made"up\\key', "loss": 0.5})))
    assert "made" not in record.pop("said")
    assert record == {"api_key": "[hidden]", "loss": 0.5}


def test_a_job_gets_the_trainers_secrets_and_none_of_ours():
    ours = dict.fromkeys(["SEATRIAL_WEBHOOK_URL", "SEATRIAL_GIT_CREDENTIALS", "HF_TOKEN"], "x")
    assert without_own_secrets(ours | {"WANDB_KEY": "y"}) == {"WANDB_KEY": "y"}
