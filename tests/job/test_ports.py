import socket

import pytest

from seatrial.job.node.ports import reserved_port


def test_a_port_goes_to_one_job_at_a_time_and_stays_open_to_its_trainer():
    with reserved_port() as port:
        with pytest.raises(OSError, match="no TCP port"), reserved_port([port]):
            pass
        with socket.socket() as trainer:
            trainer.bind(("", port))
    with reserved_port([port]) as again:
        assert again == port


def test_a_port_that_someone_listens_on_is_not_chosen():
    with socket.create_server(("127.0.0.1", 0)) as other:
        _, port = other.getsockname()
        with pytest.raises(OSError, match="no TCP port"), reserved_port([port]):
            pass
