"""What to ask Slurm for. Checked at once, because sbatch is called only after the downloads."""

import re
from dataclasses import dataclass

from pipelines._errors import CleanmixError

_NAMES = (r"\w[\w.,:+@/-]*", "a name made of letters, digits and _ . , : + @ / -")
_FORMS = {
    "partition": _NAMES,
    "account": _NAMES,
    "qos": _NAMES,
    "time": (r"(\d+-)?\d+(:\d+){0,2}", "minutes, HH:MM:SS or D-HH:MM:SS, such as 2:00:00"),
    "memory": (r"(?i)[1-9]\d*[MGT]B?", "a whole number with a unit, such as 4G or 1500M"),
}
# These decide which job runs which tasks, where its log goes, and that sbatch returns at once.
_OURS = {
    *("array", "clusters", "error", "export", "job-name", "nodes"),
    *("ntasks", "output", "test-only", "wait", "wrap"),
}


@dataclass(frozen=True, kw_only=True)
class Slurm:
    """Run on a Slurm cluster. `time` and `memory` are for each job, which uses one core.

    `options` are further arguments for sbatch, such as `("--constraint=avx2",)`.
    """

    partition: str | None = None
    time: str = "1:00:00"
    memory: str = "4G"
    account: str | None = None
    qos: str | None = None
    options: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        for name, (pattern, form) in _FORMS.items():
            value = getattr(self, name)
            if value is not None and not re.fullmatch(pattern, str(value), re.ASCII):
                raise CleanmixError(f"Slurm's {name} is {value!r}. It must be {form}.")
        for option in [self.options] if isinstance(self.options, str) else self.options:
            match = re.fullmatch(r"--([a-z][a-z-]*)(=.*)?", option)
            if isinstance(self.options, str) or not match or not option.isprintable():
                raise CleanmixError(
                    f"The sbatch option {option!r} cannot be used. "
                    "Give a list of options, each written as --name or --name=value."
                )
            if match[1] in _OURS:
                raise CleanmixError(f"cleanmix sets sbatch's --{match[1]} itself. Leave it out.")
