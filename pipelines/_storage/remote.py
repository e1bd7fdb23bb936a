"""A dataset repository that is being written to."""

import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any, TypeVar

from huggingface_hub import CommitOperationAdd, CommitOperationDelete, errors
from huggingface_hub.utils import disable_progress_bars, get_session, get_token

from pipelines._errors import CleanmixError
from pipelines._storage import client, failures
from pipelines._storage.files import Listed, Repo

T = TypeVar("T")


class Remote:
    """At the last commit that this command has seen or made. It is created if need be."""

    def __init__(self, name: str, private: bool, if_public: str = "") -> None:
        """With `private`, a public one is refused, and `if_public` ends that message."""
        if not get_token():
            raise CleanmixError(
                f"Uploading needs a token that may write to {name}. "
                "Run `hf auth login`, or set HF_TOKEN."
            )
        self.name, self._api = name, client.api()
        info = self._send(partial(self._open, private))
        self.commit, self.private = str(info.sha), bool(info.private)
        self._first_commit, self._listings = self.commit, dict[str, dict[str, Listed]]()
        if private and not self.private:
            raise CleanmixError(
                f"{name} exists and is public, so nothing was sent. "
                f"Make it private in its settings, or name another repository.{if_public}"
            )

    @property
    def url(self) -> str:
        return f"{failures.host()}/datasets/{self.name}/commit/{self.commit}"

    @property
    def changed(self) -> bool:
        return self.commit != self._first_commit

    def files(self) -> dict[str, Listed]:
        if self.commit not in self._listings:
            repo = Repo("dataset", self.name, self.commit)
            found = client.list_folder(repo, "", True, threading.Event())
            self._listings[self.commit] = {each.name: each for each in found if each.checksum}
        return self._listings[self.commit]

    def read(self, path: str) -> bytes:
        """Nothing if the file is not there."""
        repo = Repo("dataset", self.name, self.commit)
        return client.read_file(repo, path) if path in self.files() else b""

    def refuse_to_replace(self, paths: Iterable[str]) -> None:
        if taken := sorted(paths):
            raise CleanmixError(
                f"{self.name} has a {taken[0]} that cleanmix did not put there, so nothing was "
                "sent. Delete that file there, or name another repository."
            )

    def change(
        self, message: str, added: Mapping[str, Path | bytes] = {}, deleted: Sequence[str] = ()
    ) -> None:
        """The client leaves out what is there already, and makes no commit of nothing."""
        tries = count()

        def attempt() -> Any:
            left = deleted
            # An earlier try may have gone through, and a second deletion is an error.
            if next(tries) and deleted:
                self.commit = str(self._api.dataset_info(self.name).sha)
                left = sorted(self.files().keys() & deleted)
            operations: list[Any] = [CommitOperationDelete(path) for path in left]
            operations += [CommitOperationAdd(path, content) for path, content in added.items()]
            try:
                return self._api.create_commit(
                    self.name,
                    operations,
                    repo_type="dataset",
                    commit_message=message,
                    parent_commit=self.commit,  # so that what others write meanwhile is not lost
                )
            except RuntimeError as error:  # how the client reports failing to send a large file
                raise client.TransferError(error.__cause__ or error) from None

        self.commit = self._send(attempt).oid

    def _open(self, private: bool) -> Any:
        try:
            return self._api.dataset_info(self.name)
        except errors.RepositoryNotFoundError:
            create = partial(self._api.create_repo, repo_type="dataset", exist_ok=True)
            create(self.name, private=private or None)
            return self._api.dataset_info(self.name)

    def _send(self, attempt: Callable[[], T]) -> T:
        explain = partial(failures.of_request, what=f"the upload to {self.name}")
        # The client sends large files from threads of its own, where `persist` sets no timeout.
        session = get_session()
        usual, session.timeout = session.timeout, client.SILENCE_SECONDS
        try:
            with disable_progress_bars():
                return client.persist(attempt, threading.Event(), explain)
        finally:
            session.timeout = usual
