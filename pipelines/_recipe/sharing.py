"""What in a recipe bears on passing its data on: its licences.

A licence is known only by the name that the recipe gives it, so this can prompt a look at its
terms, and cannot stand in for one.
"""

import re
from collections.abc import Iterator

from pipelines._recipe.model import Source

UNSTATED = "not stated"
_TERMS = {
    "non-commercial": re.compile(r"\bNC\b|non.?commercial", re.IGNORECASE),
    "no-derivatives": re.compile(r"\bND\b|no.?deriv", re.IGNORECASE),
    "share-alike": re.compile(
        r"\bSA\b|share.?alike|\bODbL|\b[AL]?GPL|\bGFDL|CDLA.Sharing", re.IGNORECASE
    ),
}
# These ask for credit at most.
_PERMISSIVE = re.compile(
    r"(MIT|Apache|BSD(.\d.Clause)?|ISC|CC0|CC.BY|ODC.By|PDDL|CDLA.Permissive|Unlicense"
    r"|public.domain)([ -]v?\d(\.\d)?)?",
    re.IGNORECASE,
)


def terms_of(license: str) -> list[str]:
    return [term for term, pattern in _TERMS.items() if pattern.search(license)]


def limits_on_sharing(source: Source) -> Iterator[str]:
    """Each is said of the source: "is under ..."."""
    for license in source.licenses:
        if terms := terms_of(license):
            yield f"is under {license}, which is {' and '.join(terms)}"
        elif not _PERMISSIVE.fullmatch(license.strip()):
            yield f"is under {license}, whose terms cleanmix does not know"
    if any(not (part.license or source.license) for part in source.parts):
        yield f"has {'a part with ' if source.licenses else ''}no `license` in the recipe"
