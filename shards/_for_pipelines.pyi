from ._disk import whole as whole, whole_folder as whole_folder, write_whole as write_whole
from ._export import TRAINERS as TRAINERS, Export as Export, export_chain as export_chain
from ._export.dataset import Tokenizer as Tokenizer
from ._kept import EARLIER as EARLIER, kept_folders as kept_folders
from ._manifest import (
    MANIFEST_FILE as MANIFEST_FILE,
    REMEDY as REMEDY,
    Manifest as Manifest,
    Parent as Parent,
    Shard as Shard,
    Share as Share,
    Stored as Stored,
    batches_id_of as batches_id_of,
    json_checksum as json_checksum,
    read_chain as read_chain,
    read_manifest as read_manifest,
    served_steps as served_steps,
    stored as stored,
    write_manifest as write_manifest,
)
from ._open import OpenMix as OpenMix, map_stored as map_stored, open_chain as open_chain
from ._rows import (
    DTYPES as DTYPES,
    SOURCE_DTYPE as SOURCE_DTYPE,
    follows_end as follows_end,
    joined as joined,
    row_bytes as row_bytes,
    row_width as row_width,
    span_length as span_length,
)
from ._schedule import (
    MAX_ROWS as MAX_ROWS,
    MAX_SOURCES as MAX_SOURCES,
    MAX_STEPS as MAX_STEPS,
    Schedule as Schedule,
    Targets as Targets,
    arrange as arrange,
)
from ._tokenizer import (
    TOKENIZER_FILE as TOKENIZER_FILE,
    TOKENIZER_FILES as TOKENIZER_FILES,
    write_tokenizer as write_tokenizer,
)
from ._write import (
    shard_steps as shard_steps,
    write_shard as write_shard,
    write_validation as write_validation,
)
