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
from ._items import LONGEST_PROBE as LONGEST_PROBE, probe_of as probe_of
from ._minhash import sign as sign
from ._report.arrays import distinct as distinct
from ._report.bundle import other_files as other_files, report_files as report_files
from ._report.duplicates import (
    Duplicate as Duplicate,
    least_alike as least_alike,
    read_duplicates as read_duplicates,
)
from ._report.evidence import (
    CONTEXT as CONTEXT,
    ROW_START as ROW_START,
    Match as Match,
    phrase_text as phrase_text,
    ranked as ranked,
    ranked_similar as ranked_similar,
    read_excerpts as read_excerpts,
    read_matches as read_matches,
    read_similar as read_similar,
)
from ._report.figures import (
    CONFIDENCE as CONFIDENCE,
    Subsets as Subsets,
    flagged as flagged,
    item_subsets as item_subsets,
)
from ._report.findings import (
    BANDS as BANDS,
    DUPLICATES as DUPLICATES,
    DUPLICATES_FILE as DUPLICATES_FILE,
    HITS as HITS,
    HITS_AT_ONCE as HITS_AT_ONCE,
    EvalFindings as EvalFindings,
    Examined as Examined,
    Findings as Findings,
    Group as Group,
    PinnedInput as PinnedInput,
    Reached as Reached,
    Repeats as Repeats,
    Settings as Settings,
    SimilarFindings as SimilarFindings,
    SimilarHit as SimilarHit,
    SourceFindings as SourceFindings,
    duplicates_bytes as duplicates_bytes,
    parquet_bytes as parquet_bytes,
)
from ._report.hits import Hits as Hits, open_hits as open_hits
from ._report.markdown import markdown_of as markdown_of
from ._report.page import page_template as page_template
from ._report.public_names import (
    is_outside as is_outside,
    public_names as public_names,
    renamed as renamed,
)
from ._report.schema import (
    REPORT_FORMAT as REPORT_FORMAT,
    LeftOut as LeftOut,
    Phrase as Phrase,
    Report as Report,
    Score as Score,
    Scores as Scores,
    StoredReport as StoredReport,
    exact_rules as exact_rules,
)
from ._report.scores import Standing as Standing, score_of as score_of
from ._report.sections import not_checked_notice as not_checked_notice
from ._report.terminal import (
    render_duplicates as render_duplicates,
    render_match as render_match,
    render_report as render_report,
    render_scores as render_scores,
    repeated_phrases as repeated_phrases,
)
from ._report.text import (
    Block as Block,
    Cells as Cells,
    Grid as Grid,
    Line as Line,
    Name as Name,
    Paragraph as Paragraph,
    counted as counted,
    listed as listed,
    one_line as one_line,
    plain as plain,
)
from ._rules import INDEX_VERSION as INDEX_VERSION, SLOTS as SLOTS, parse_gram as parse_gram
from ._scan.index import (
    compile_kernels as compile_kernels,
    index_arrays as index_arrays,
    index_from_arrays as index_from_arrays,
    scan_within as scan_within,
)
from ._scan.limits import TooManyHitsError as TooManyHitsError
from ._similar import (
    Lexicon as Lexicon,
    Model as Model,
    Probes as Probes,
    compare as compare,
    require_runtime as require_runtime,
)
from ._words.bits import load_word as load_word, prefetch as prefetch
from ._words.native import inlined as inlined, kernel as kernel
from ._words.utf8 import decode as decode
