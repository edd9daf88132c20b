import os
import pty

import pytest

from tuner_service.errors import InputError
from tuner_service.files import check_writable, replacing, write_atomically


def test_a_pipe_and_a_device_are_written_into(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    terminal, device = pty.openpty()
    (link := tmp_path / "link").symlink_to(os.ttyname(device))
    for path, reader in (pipe, os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)), (link, terminal):
        check_writable(path)
        write_atomically(path, b"data")
        assert (os.read(reader, 9), path.is_file()) == (b"data", False)
        os.close(reader)
    os.close(device)


def test_a_link_stays_and_a_failure_keeps_its_file(tmp_path):
    (link := tmp_path / "link").symlink_to("new/file")
    write_atomically(link, b"first")
    with pytest.raises(OSError, match="full"), replacing(link) as stream:
        stream.write(b"second")
        raise OSError("full")
    assert (link.is_symlink(), link.read_bytes()) == (True, b"first")
    assert os.listdir(tmp_path / "new") == ["file"]


def test_what_cannot_be_written_is_known_beforehand(tmp_path):
    (tmp_path / "file").touch()
    (tmp_path / "link").symlink_to("file/below")
    for path, cause in (tmp_path, "it is a folder"), (tmp_path / "link", "not a writable folder"):
        with pytest.raises(InputError, match=cause):
            check_writable(path)
