from ._commands.card import CardResult as CardResult, card as card
from ._commands.clean import CleanResult as CleanResult, clean as clean
from ._commands.export import ExportResult as ExportResult, export as export
from ._commands.init import InitResult as InitResult, init as init
from ._commands.inspect import (
    SourceResult as SourceResult,
    StepResult as StepResult,
    inspect as inspect,
)
from ._commands.lock import LockResult as LockResult, lock as lock
from ._commands.plan import plan as plan
from ._commands.plan_result import PlanResult as PlanResult
from ._commands.presets import PresetsResult as PresetsResult, presets as presets
from ._commands.publish import PublishResult as PublishResult, publish as publish
from ._commands.push import PushResult as PushResult, push as push
from ._commands.report import ReportResult as ReportResult, report as report
from ._commands.rescore import RescoreResult as RescoreResult, rescore as rescore
from ._commands.run import run as run, run_many as run_many
from ._commands.run_result import (
    MixResult as MixResult,
    RunResult as RunResult,
    SweepResult as SweepResult,
)
from ._commands.sample import SampleResult as SampleResult, sample as sample
from ._commands.scan import scan as scan
from ._commands.show import ShowResult as ShowResult, show as show
from ._commands.suggest import (
    RunsTable as RunsTable,
    SuggestResult as SuggestResult,
    suggest as suggest,
)
from ._commands.tokenizer import TokenizerResult as TokenizerResult, tokenizer as tokenizer
from ._commands.verify import VerifyResult as VerifyResult, verify as verify
from ._errors import CleanmixError as CleanmixError, CleanmixWarning as CleanmixWarning
from ._filter import DecontamFilter as DecontamFilter
from ._protocols import Generator as Generator, Special as Special, Tokenizer as Tokenizer
from ._runtime.slurm import Slurm as Slurm
from ._sweeps.regression import LossModel as LossModel, fit_losses as fit_losses
