"""Check the patterns of `reject` and `replace` with the library that will run them."""

import re

from pipelines._errors import warn


def check_pattern(pattern: str) -> str:
    if "\b" in pattern:
        raise ValueError(
            "has a backspace, which is what \\b means in double quotes. Use single quotes"
        )
    if "\\C" in re.findall(r"\\.", pattern):
        raise ValueError("has \\C, which can match half a character. Write a dot instead")
    if fault := _fault(pattern, ""):
        raise ValueError(
            f"is not an RE2 pattern: {fault}. RE2 has no look-ahead, look-behind or "
            "back-reference; for those, write a function"
        )
    return pattern


def check_replacement(pattern: str, replacement: str) -> None:
    if fault := _fault(pattern, replacement):
        raise ValueError(
            f"`with` cannot be filled in: {fault}. Write \\1 for the first group, and \\\\ for a "
            'backslash. A line break needs double quotes: "\\n"'
        )
    # Other tools name a group so. It cannot be refused, as a price is spelled the same.
    for spelled, number in re.findall(r"(\$\{?([1-9])\}?)", replacement):
        if not _fault(pattern, f"\\{number}"):
            warn(
                f"`with` has {spelled}, which is put in as it stands. For what group {number} "
                f"matched, write \\{number}, in single quotes."
            )


def _fault(pattern: str, replacement: str) -> str | None:
    import pyarrow as pa
    import pyarrow.compute as pc

    from decontam._for_pipelines import from_texts

    try:
        pc.replace_substring_regex(from_texts(["a"]), pattern, replacement)
    except pa.ArrowInvalid as error:
        return str(error).partition(": ")[2].rstrip(".")
    return None
