from ._buffers import (
    Ints as Ints,
    Mask as Mask,
    from_bytes as from_bytes,
    from_ints as from_ints,
    from_mask as from_mask,
    from_names as from_names,
    from_numbers as from_numbers,
    from_texts as from_texts,
    is_utf8 as is_utf8,
    to_ints as to_ints,
    to_numbers as to_numbers,
)
from ._report.blocks import counted as counted
from ._report.evidence import (
    CONTEXT as CONTEXT,
    phrase_text as phrase_text,
    read_excerpts as read_excerpts,
)
from ._report.findings import (
    FINDINGS_FILE as FINDINGS_FILE,
    HITS as HITS,
    HITS_FILE as HITS_FILE,
    EvalFindings as EvalFindings,
    Findings as Findings,
    PinnedInput as PinnedInput,
    SourceFindings as SourceFindings,
    findings_checksum as findings_checksum,
    findings_files as findings_files,
    load_findings as load_findings,
)
from ._report.hits import Hits as Hits, distinct as distinct, open_hits as open_hits
from ._report.matches import (
    Match as Match,
    ranked as ranked,
    read_matches as read_matches,
    render_match as render_match,
)
from ._report.records import Phrase as Phrase, Report as Report
from ._report.similar_matches import ranked_similar as ranked_similar, read_similar as read_similar
from ._report.terminal import render_report as render_report, repeated_phrases as repeated_phrases
from ._report.text import one_line as one_line, plain as plain
from ._report.write import (
    OTHER_FILES as OTHER_FILES,
    REPORT_FILE as REPORT_FILE,
    read_report as read_report,
    report_files as report_files,
)
from ._rules import SCAN_VERSION as SCAN_VERSION
from ._scan.index import (
    compile_kernels as compile_kernels,
    index_arrays as index_arrays,
    index_from_arrays as index_from_arrays,
)
from ._similar.compare import Probes as Probes, compare as compare
from ._similar.findings import (
    BANDS as BANDS,
    Examined as Examined,
    Reached as Reached,
    Settings as Settings,
    SimilarFindings as SimilarFindings,
    SimilarHit as SimilarHit,
)
from ._similar.model import Model as Model, require_runtime as require_runtime
from ._similar.passages import Lexicon as Lexicon
from ._similar.probes import LONGEST_PROBE as LONGEST_PROBE, probe_of as probe_of
from ._words.native import kernel as kernel
