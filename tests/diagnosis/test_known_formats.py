"""The formats that are recognised by themselves, each written from its trainer's format strings."""

import math

import pytest
from pydantic import ValidationError

from seatrial.config.log_formats import BARE_BAR, FORMATS
from seatrial.config.logs import LogFormat
from seatrial.diagnosis.reading import recognise_format
from tests.diagnosis.jobs import COMPLETED, TIMEOUT, explain, judge, judge_all, prefixed, steps

BAR = "%|##   | {n}/40 [00:{n:02}<00:09,  1.00it/s"
# The format, a step line, and a validation line.
SAMPLES = [
    (
        "omnidreams",
        "Iteration {n}: Hit counter: 1/9 | Loss: {loss} | Time: 1s",
        "Validation Iteration 9: Loss: {loss}",
    ),
    (
        "megatron",
        " [2026-03-05 10:00:00] iteration {n:8}/ 900 | consumed samples: 64 |"
        " elapsed time per iteration (ms): 9.0 |"
        " lm loss: {loss} | loss scale: 1.0 | grad norm: 1.5 | number of nan iterations:   0 |",
        " validation loss at iteration 100 | lm loss value: {loss} | lm loss PPL: 9.1E+02 | ",
    ),
    (
        "torchtitan",
        "[titan] 2026-03-05 10:00:{n:02},120 - INFO - \x1b[31mstep: {n:2}  \x1b[32mloss:  {loss}  "
        "grad_norm:  1.5  memory:  1.2GiB(1.5%)  tps: 9,100",
        "[titan] - root - INFO - validate step: 99  loss:  {loss}  memory:  1.2GiB(1.5%)  tps: 9",
    ),
    (
        "transformers",
        "{{'loss': {loss}, 'learning_rate': 5e-05, 'epoch': 0.1}}",
        "{{'eval_loss': {loss}, 'eval_runtime': 1.5, 'epoch': 0.1}}",
    ),
    (
        "transformers",
        "\r 10"
        + BAR
        + "]{{'loss': '{loss}', 'grad_norm': 'None', 'learning_rate': '5e-05', 'epoch': '0.1'}}",
        "{{'eval_loss': '{loss}', 'epoch': '0.1'}}",
    ),
    (
        "transformers",
        "{{'loss': {loss}, 'grad_norm': 1.5, 'learning_rate': 1e-05, 'global_step/max_steps': '{n}/40'}}",
        "{{'eval_loss': {loss}, 'global_step/max_steps': '40/40'}}",
    ),
    (
        "fairseq",
        "2026-03-05 10:00:00 | INFO | train_inner | epoch 001:  7 / 90 loss={loss}, nll_loss=8.8, "
        "num_updates={n}, lr=1e-05, gnorm=1.5, loss_scale=4",
        "2026-03-05 10:00:00 | INFO | valid | epoch 001 | valid on 'a' | loss {loss} | num_updates 99",
    ),
    (
        "fairseq",
        '[2026-03-05 10:00:00,1][train_inner][INFO] - {{"epoch": 1, "loss": "{loss}", "num_updates": "{n}"}}',
        '[10:00:00,1][valid][INFO] - {{"epoch": 1, "valid_loss": "{loss}", "valid_num_updates": "9"}}',
    ),
    (
        "mmengine",
        "03/05 10:00:00 - mmengine - INFO - Epoch(train)  [1][{n:3}/200]  lr: 1e-04  time: 0.5  "
        "data_time: 0.1  loss: {loss}  loss_cls: 7.0",
        "03/05 10:00:00 - mmengine - INFO - Epoch(val) [1][50/50]    loss: {loss}",
    ),
    (
        "mmengine",
        "mmseg - INFO - Iter [{n}/800]\tlr: 1e-02, time: 0.5, decode.loss_ce: 7.0, loss: {loss}",
        "2026-03-05 10:00:00,1 - mmseg - INFO - Iter(val) [500]\tloss: {loss}",
    ),
    (
        "timm",
        "Train: 0 [{index:4}/312 (  3%)]  Loss: {loss} (6.9)  Time: 0.5s,  256.0/s  LR: 1e-05",
        "Test: [  48/48]  Time: 0.1 (0.1)  Loss: {loss} (6.9)  Acc@1: 0.1",
    ),
    (
        "nanogpt",
        "iter {n}: loss {loss}, time 12.50ms, mfu 3.10%",
        "step 250: train loss 7.0000, val loss {loss}",
    ),
    (
        "lightning",
        "\rEpoch 0:  10" + BAR + ", v_num=3, train_loss={loss}, val_loss=7.0]",
        "\rValidation DataLoader 0: 50%|##  | 1/2 [00:00<00:00, 9.0it/s, loss={loss}]",
    ),
    (
        "lightning",
        "Epoch 0/2  ━━━╸━━ {n}/40 0:00:01 • 0:00:02 9.00it/s train_loss: {loss}",
        "   val_loss: {loss}",
    ),
    ("deepspeed", "steps: {n} loss: {loss} iter time (s): 0.500 samples/sec: 64.0", "eval loss: {loss}"),
    ("deepspeed", "Epoch: 0, Step: {index}, Rank: 0, loss = {loss}", "ppl: 9.1, eval loss: {loss}"),
    (
        "lerobot",
        "INFO ot_train.py:402 step:{n} smpl:8K ep:20 epch:0.10 loss:{loss} grdn:3.104 lr:1.0e-04",
        "INFO ot_train.py:440 step:99 smpl:8K ep:20 epch:0.10 success:0.5 eval_loss:{loss}",
    ),
    (
        "general",
        '{{"loss": {loss}, "learning_rate": 2e-05, "global_step/max_steps": "{n}/300"}}',
        '{{"eval_loss": {loss}, "global_step/max_steps": "99/300"}}',
    ),
    (
        "verl",
        "(Runner pid=7) step:{n} - val-core/acc:0.5 - actor/kl_loss:7.0 - actor/pg_loss:{loss}",
        "(Runner pid=7) step:99 - val-core/acc:0.5 - val/loss:{loss}",
    ),
    (
        "general",
        '{{"current_steps": {n}, "total_steps": 900, "loss": {loss}, "epoch": 0.1}}',
        '{{"current_steps": 99, "total_steps": 900, "eval_loss": {loss}, "epoch": 0.1}}',
    ),
    ("general", '{{"train/loss": {loss}, "_step": {n}}}', '{{"eval/loss": {loss}, "_step": 99}}'),
    ("general", "batch=32 loss={loss} step={n}", "val_step=99 loss={loss}"),
    ("general", "loss: {loss} steps: {n}", "warmup steps: 99 aux_loss: {loss}"),
    ("general", "step {n} | max_mem 3.2 | eval_time 0.1 | loss {loss}", "step 99 | eval | loss {loss}"),
    ("general", "val_loss=7.0 loss={loss} step={n}", "val_loss={loss} aux_loss=7.0 step=99"),
    ("general", "step {n} | loss {loss} | lr 1e-3", "step 99 | val loss {loss}"),
    ("general", "step:{n}/900 train_loss:{loss} train_time:80ms", "step:99/900 val_loss:{loss}"),
    ("general", "INFO - Step: {n} | Loss: {loss} | MFU (%): 20.1", "INFO - [eval] Step: 99 | Loss: {loss}"),
    ("general", "loss={loss}, val_loss=7.0, global_step={n}", "Validation: loss={loss}, global_step=99"),
    ("general", '{{"step": {n}, "lr": 0.1, "loss": {loss}}}', '{{"step": 99, "test_loss": {loss}}}'),
    ("general", "step:{n} - aux_loss:7.0 - train/loss:{loss}", "step:99 - val/loss:{loss}"),
    ("general", "Epoch [1/3], Iter [{n}/50], Loss: tensor({loss})", "best loss: {loss} at iter 99"),
    (
        "general",
        "Epoch: [0]  [{n:3}/97]  eta: 0:01:00  loss: {loss} (7.0)",
        "Test:  [9/10]  loss: {loss} (7.0)",
    ),
    ("general", "iter {n} | loss train: {loss}, val: n/a", "iter 99: val loss {loss}"),
    ("general", '{{"iter": {n}, "loss/total": {loss}}}', '{{"iter": 99, "val/loss": {loss}}}'),
    ("general", "[1, {n:5}] loss: {loss}", "Validation [1,    99] loss: {loss}"),
    ("general", "{n} | loss {loss} | lr 1e-3 | 20.1ms", "step 99: val loss {loss}"),
    (
        "tqdm",
        "\rSteps:  10" + BAR + ", loss={loss}, lr=1e-4]",
        "\rEval: 50%|#| 9/9 [00:00<00:00, 9it/s, loss={loss}]",
    ),
    ("epochs", "Epoch {n}: train loss {loss}, val loss 7.0", "Epoch 99: validation loss {loss}"),
]
IDS = [f"{name}-{number}" for number, (name, _, _) in enumerate(SAMPLES)]


def log_of(line, losses):
    return "".join(line.format(n=n, index=n - 1, loss=loss) + "\n" for n, loss in enumerate(losses, 1))


FALLING = [f"{4 - n / 4:.4f}" for n in range(12)]


@pytest.mark.parametrize(("name", "line", "validation"), SAMPLES, ids=IDS)
def test_steps_are_read_and_validation_losses_are_not(name, line, validation):
    others = "".join(validation.format(loss=loss) + "\n" for loss in ("9.5000", "nan"))
    found = explain(others + log_of(line, FALLING) + others)
    assert (found.cause, found.format, found.iters) == (None, name, 12)
    assert (found.loss_min, found.loss_max) == (1.25, 4)


@pytest.mark.parametrize(("name", "line", "_"), SAMPLES, ids=IDS)
def test_one_nan_is_seen_with_the_format_recognised_or_named(name, line, _):
    log = log_of(line, [*FALLING[:6], "nan", *FALLING[7:]])
    causes = [explain(log).cause, judge(log).cause, judge(log, format=LogFormat(format=name)).cause]
    assert causes == ["nonfinite_loss"] * 3


def test_every_format_has_a_sample():
    assert {name for name, _, _ in SAMPLES} == set(FORMATS) - {BARE_BAR}


@pytest.mark.parametrize(
    "prefix", ["[pod/job-0/main] 2026-03-05T10:00:00.123456789Z ", "gpu-07: [rank0]:[rank0]: "]
)
def test_a_bar_is_read_behind_any_prefix(prefix):
    found = explain(prefixed(prefix, log_of("Epoch 0:  10" + BAR + ", train_loss={loss}]", FALLING)))
    assert (found.format, found.iters) == ("lightning", 12)


GENERAL = log_of("step {n} loss {loss}", FALLING) + "Saved checkpoint to last.pt\n"


def test_judge_recognises_a_format_and_says_which(tmp_path):
    result = judge(GENERAL)
    assert (result.verdict, result.iters, result.notes) == (
        "PASS",
        12,
        ["The log was read in the known format `general`."],
    )
    (tmp_path / "log").write_text(GENERAL)
    assert recognise_format([tmp_path / "log"]) == "general"


def test_keys_that_are_left_out_still_read_omnidreams_whatever_else_is_printed():
    noise = "step 500 loss nan\nstep 501 loss nan\n"
    result = judge(noise + steps() + noise, format=LogFormat(checkpoint="Saved"))
    assert (result.verdict, result.iters) == ("PASS", 20)


def test_a_named_format_fills_only_the_keys_that_are_left_out_and_survives_storing():
    format = LogFormat.model_validate(
        {"Format": "Transformers", "checkpoint": "done", "zero_loss_fails": False}
    )
    assert (format.bar.find, format.checkpoint, format.zero_loss_fails) == (True, ("done",), False)
    assert LogFormat.model_validate_json(format.model_dump_json()) == format
    assert LogFormat.model_validate("timm") == LogFormat(format="timm")
    assert LogFormat(format="auto") == LogFormat()
    with pytest.raises(ValidationError, match="Did you mean 'megatron'"):
        LogFormat(format="megatorn")


def test_when_no_format_fits_that_is_said():
    log = "".join(f"tick {n} objective 0.5\n" for n in range(30))
    result, found = judge(log), explain(log)
    assert (result.cause, result.blame) == ("no_evidence", None)
    assert "no log format fits" in result.summary
    assert judge(log, sacct="77|TIMEOUT|0:0|04:00:00|n1").summary == result.summary
    assert (found.cause, found.format, found.iters) == (None, None, 0)
    assert "No known log format fits" in found.notes[0]


def test_patterns_that_fit_nothing_point_to_the_format_that_does():
    result = judge(GENERAL, format=LogFormat(steps=r"Step (?P<step>\d+): (?P<loss>\S+)"))
    assert result.cause == "no_evidence"
    assert "{format: general}" in result.remedy


def test_a_job_whose_time_ran_out_before_its_first_step_is_short():
    assert judge("[03-05 10:00:00|INFO|a.py:1:f] Loading\n", sacct=TIMEOUT).cause == "too_few_iterations"


def drawn(n, total, seconds=0):
    return f"\r{100 * n // total:3}%|#| {n}/{total} [{seconds // 60:02}:{seconds % 60:02}<00:01, 2.00it/s]"


def trainer_streams():
    """Return what a Trainer prints for 25 of 40 steps, with a loss every 10, between two other bars."""
    parts = [("err", drawn(n, 5000, 200) + "\n") for n in (0, 2500, 5000)]
    for n in range(26):
        parts.append(("err", drawn(n, 40, n)))
        if n in (10, 20):
            parts += [("out", f"{{'loss': {20 / n}, 'learning_rate': 0.1}}\n"), ("err", drawn(n, 40, n))]
    return [*parts, *(("err", drawn(n, 900, 100)) for n in range(0, 800, 100))]


def test_the_trainers_bar_is_found_among_others_in_one_log_or_two():
    parts = trainer_streams()
    out, err = ("".join(text for stream, text in parts if stream == name) for name in ("out", "err"))
    assert explain("".join(text for _, text in parts)).iters == explain(out, err).iters == 25
    result, series = judge_all((out, err, COMPLETED))
    losses = zip(series.columns()["step"], series.columns()["loss"], strict=True)
    assert (result.iters, [pair for pair in losses if pair[1]]) == (25, [(10, 2), (20, 1)])


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ([(2.5, None), (2.4, None), (0.0, None), (0.0, None)], "nonfinite_loss"),
        ([(0.5, None), (0.0001, None), (0.0, None)], None),
        ([(0.0, 0.0), (0.0, 0.4), (0.02, 0.3), (0.0, 0.0)], None),
        ([(2.5, 1.0), (2.4, math.nan)], "nonfinite_loss"),
        ([(2.5, math.inf), (2.4, 1.0)], None),
    ],
)
def test_zeros_and_overflows_of_a_healthy_trainer_are_no_failure(rows, cause):
    log = "".join(f"{{'loss': {loss}, 'grad_norm': {norm}, 'epoch': 0.1}}\n" for loss, norm in rows)
    assert explain(log).cause == cause


def test_lightnings_nan_before_the_first_update_is_none():
    line = "Epoch 0:  10" + BAR + ", loss={loss}, v_num=0]"
    assert explain(log_of(line, ["nan", "nan", "2.0", "1.9"])).cause is None
    assert explain(log_of(line, ["nan", "2.0", "nan", "1.9"])).cause == "nonfinite_loss"
    assert explain(log_of(line, ["nan"] * 40)).cause == "nonfinite_loss"


@pytest.mark.parametrize(
    ("line", "rows", "iters"),
    [
        ("epoch {} step {} loss 0.5", [(0, 10), (0, 20), (1, 30), (1, 40)], 40),
        ("epoch {} step {} loss 0.5", [(1, 10), (1, 20), (2, 10), (1, 20), (2, 20)], 40),
        ("Train Epoch: {} [{}/65 (99%)] Loss: 0.5", [(0, 65), (1, 65), (2, 65)], 195),
        ("run {} step {}/20 loss 0.5", [(0, 19), (0, 20), (0, 19), (0, 20)], 20),
        ("Epoch(train) [{}][{}/50]  lr: 1e-4  loss: 0.5", [(3, 10), (3, 20)], 120),
        ("Epoch {}: 5%|#| {}/50 [00:01<00:01, 1it/s, train_loss=0.5]", [(0, 50), (1, 0), (1, 7)], 57),
    ],
)
def test_steps_add_up_over_epochs(line, rows, iters):
    assert explain("".join(line.format(*row) + "\n" for row in rows)).iters == iters


@pytest.mark.parametrize(
    "line",
    [
        "Namespace(step=10, loss=None)",
        "settings: iter=100 loss=None",
        "    # skip the batch if loss is nan",
        "best_loss: inf",
        "max_steps=100, loss_scale=1024",
    ],
)
def test_settings_are_no_failure(line):
    assert explain(f"{line}\n" * 4).cause is None
    assert judge(f"{line}\n" * 4 + GENERAL).verdict == "PASS"


def test_a_last_epoch_that_max_steps_cuts_short_does_not_shorten_the_earlier_ones():
    rows = [(0, 8, 16), (0, 16, 16), (1, 2, 4), (1, 4, 4)]
    lines = [
        f"Epoch {e}/-2 ━━━╸━━ {n}/{of} 0:00:01 • 0:00:02 9.00it/s train_loss: 0.5\n" for e, n, of in rows
    ]
    assert explain("".join(lines)).iters == 20


def test_a_bar_with_no_loss_shows_how_far_a_job_got_but_gives_no_verdict(tmp_path):
    log = "".join(f"Training Progress:  {n}%|#| {n}/100 [03:00<1:37:00, 60.00s/it]\n" for n in range(13))
    found = explain(log + "Loading train split: 50%|#| 500/1000 [00:01<00:01, 9it/s]\n")
    assert (found.cause, found.format, found.iters) == (None, BARE_BAR, 12)
    assert [judge(log, min_iters=floor).cause for floor in (5, 50)] == ["no_evidence"] * 2
    assert explain(log + GENERAL).format == "general"
    (tmp_path / "log").write_text(log)
    assert recognise_format([tmp_path / "log"]) is None


@pytest.mark.parametrize("label", ["Epoch {}/3", "Train step of epoch {}", "Episode [{}/3]"])
def test_bars_with_no_loss_are_added_up_over_epochs(label):
    bars = [
        f"{label.format(epoch)}: {n}0%|#| {n}/10 [00:01<00:01, 9it/s]\n"
        for epoch in (1, 2)
        for n in range(11)
    ]
    assert explain("".join(bars)).iters == 20


def test_the_trainers_fields_are_read_in_any_order_and_as_json():
    lines = [f'{{"epoch": 0.{n}, "learning_rate": 2e-05, "loss": 0.{n}}}\n' for n in (5, 4, 3)]
    found = explain("".join(lines))
    assert (found.format, found.iters, found.loss_min, found.loss_max) == ("transformers", 3, 0.3, 0.5)
