"""`seatrial judge --recipe R` on logs in each trainer's own format, from jobs that Seatrial did not run."""

import json

import pytest
import typer

from seatrial.cli.judge import judge


def omnidreams(loss="0.0794"):
    prefix = "[07-30 10:02:{:02}|INFO|callbacks/iter_speed.py:45:on_training_step_end] "
    lines = [
        f"{prefix.format(n)}Iteration {n}: Hit counter: {n}/100 | Loss: {loss} | Time: 1.00s\n"
        for n in range(1, 11)
    ]
    return "".join(lines) + "Saving last checkpoint file iter_000000010\n"


def vjepa(text):
    return "".join(
        f"{task}: [INFO    ][2026-03-23 12:00:41][app.vjepa.train     ][log_stats ] {text}\n"
        for task in (0, 1)
    )


def vjepa_epoch(loss="0.744"):
    rest = "masks: [16: 1.0] [lr: 1.00e-04] [mem: 3.21e+04] [iter: {} ms] [gpu: 9.2 ms] [data: 9.7 ms]"
    first = vjepa("[1,     0] loss: 0.912 " + rest.format(12000.0))
    return first + vjepa(f"[1,    10] loss: {loss} " + rest.format(2000.0)) + vjepa("avg. loss 0.744")


def groot(loss="0.0533", grad_norm="0.4107"):
    return (
        "{'loss': 1.0412, 'grad_norm': 1.8731, 'learning_rate': 2.25e-06}\n"
        f"{{'loss': {loss}, 'grad_norm': {grad_norm}, 'learning_rate': 8.9e-05}}\n"
        "Copying experiment config directory /out/experiment_cfg to /out/checkpoint-20/experiment_cfg\n"
    )


GROOT_BARS = (
    "Loading checkpoint shards: 100%|██████████| 2/2 [00:01<00:00,  1.50it/s]\n"
    "\r 50%|█████     | 10/20 [00:31<00:31,  1.39s/it]\r100%|██████████| 20/20 [00:45<00:00,  2.16it/s]\n"
)


def unirl(metrics="loss=-0.0003 gn=0.0021 lr=3.00e-04 ratio=1.0000±0.0001 clip=0.04"):
    prefix = "[2026-06-14 09:{:02}:12,345][unirl.trainer.diffusion][INFO] - "
    lines = [f"{prefix.format(n)}rollout {n}/100  reward=0.7712  {metrics}\n" for n in range(1, 11)]
    return "".join(lines) + prefix.format(11) + "Saving checkpoint at rollout 10/100 -> /out/checkpoint-10\n"


CASES = {
    "omnidreams": (omnidreams(), "", 10),
    "omnidreams nan": (omnidreams("nan"), "", "nonfinite_loss"),
    "vjepa2": (vjepa_epoch(), "", 11),
    "vjepa2 infinite": (vjepa_epoch("inf"), "", "nonfinite_loss"),
    "vjepa2 failed save": (
        vjepa_epoch() + vjepa("Encountered exception when saving checkpoint: x"),
        "",
        "no_checkpoint",
    ),
    "vjepa2 epoch not ended": (vjepa_epoch().replace("avg. loss", ""), "", "no_checkpoint"),
    "vjepa2 alone": (
        vjepa("Rank: 0. Distributed training not available x") + vjepa_epoch(),
        "",
        "rendezvous",
    ),
    "groot": (groot(), GROOT_BARS, 20),
    "groot hidden nan": (groot(loss="0.0"), GROOT_BARS, "nonfinite_loss"),
    "groot nan gradient": (groot(grad_norm="nan"), GROOT_BARS, "nonfinite_loss"),
    "groot no save": (
        groot().replace("Copying experiment config directory", "Saved config to"),
        GROOT_BARS,
        "no_checkpoint",
    ),
    "unirl": (unirl(), "", 10),
    "unirl zero loss": (unirl("loss=0.0000 gn=0.0018 lr=3.00e-04"), "", 10),
    "unirl tracks": (unirl("ar[loss=0.1 gn=0.2 lr=1e-4] image[loss=0.3 gn=0.2 lr=1e-4]"), "", 10),
    "unirl nan in a later track": (unirl("ar[loss=0.1 gn=0.2] image[loss=nan gn=0.2]"), "", "nonfinite_loss"),
    "unirl skipped update": (
        unirl(),
        "(Worker pid=7) non-finite grad norm (nan) at step 3; skipping step.\n",
        "nonfinite_loss",
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_logs_give_the_steps_or_the_cause(case, tmp_path, capsys):
    out, err, expected = CASES[case]
    files = {
        "out": out,
        "err": err,
        "sacct": "JobID|State|ExitCode|Elapsed|NodeList\n7|COMPLETED|0:0|00:12:00|n1\n",
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text, encoding="utf-8")
    with pytest.raises(typer.Exit) as exit:
        judge(*(tmp_path / name for name in files), recipe=case.split()[0], json=True)
    found = json.loads(capsys.readouterr().out)
    assert (found["cause"] or found["iters"]) == expected
    assert exit.value.exit_code == isinstance(expected, str)
