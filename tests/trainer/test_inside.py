from pathlib import Path


def test_the_checks_that_need_torch_pass_in_the_trainers_environment(trainer):
    inside = Path(__file__).parent / "inside"
    result = trainer.run("-m", "pytest", "-c", inside / "pytest.ini", f"--confcutdir={inside}", inside)
    assert result.returncode == 0, result.stdout + result.stderr
