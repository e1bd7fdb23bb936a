"""The one error that a user's input can cause."""


class ShardError(ValueError):
    """A problem that the user can mend. The message names the place and the remedy."""


def refuse_newer(what: object, version: int, newest: int) -> None:
    if version > newest:
        raise ShardError(
            f"{what} has format {version}, and this cleanmix reads up to {newest}. "
            "Upgrade cleanmix."
        )
