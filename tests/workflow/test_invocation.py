from seatrial.workflow.invocation import Invocation


def test_the_order_to_stop_outlasts_its_command_but_not_into_the_next(tmp_path):
    command, watcher = Invocation(tmp_path), Invocation(tmp_path)
    command.open(trains=True)
    assert not watcher.interrupted()
    command.interrupt()
    command.close()
    assert watcher.interrupted()
    command.open(trains=True)
    assert not watcher.interrupted()
