import errno
import fcntl
import os
import re
from contextlib import suppress

import pytest

from pipelines._errors import CleanmixError
from pipelines._runtime.locks import alone_in, holding
from pipelines._storage.files import Repo


def is_free(folder):
    def give_up():
        raise TimeoutError

    with suppress(TimeoutError), holding(folder / ".lock", before_waiting=give_up):
        return True
    return False


def test_a_lock_is_held_for_its_block_and_no_longer(tmp_path):
    with alone_in(tmp_path):
        assert not is_free(tmp_path)
    assert is_free(tmp_path)


@pytest.mark.parametrize("number", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_a_file_system_without_locks_is_named_and_nothing_stays_locked(
    tmp_path, cache, monkeypatch, number
):
    def refuse(*_):
        raise OSError(number, os.strerror(number))

    with monkeypatch.context() as patch:
        patch.setattr(fcntl, "flock", refuse)
        said = rf"{re.escape(str(tmp_path))} cannot be locked \({os.strerror(number)}\).*Lustre"
        with pytest.raises(CleanmixError, match=said), alone_in(tmp_path):
            pass
        with pytest.raises(CleanmixError, match="hub/locks cannot be locked"):
            cache.remember(Repo("dataset", "acme/web", "0" * 40), [], list)
    assert is_free(tmp_path)
