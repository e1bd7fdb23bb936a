from ._export.export import Export as Export, export_chain as export_chain
from ._export.trainers import TRAINERS as TRAINERS
from ._files import whole as whole, write_whole as write_whole
from ._manifest import (
    DTYPES as DTYPES,
    MANIFEST_FILE as MANIFEST_FILE,
    REMEDY as REMEDY,
    SOURCE_DTYPE as SOURCE_DTYPE,
    Manifest as Manifest,
    Parent as Parent,
    Shard as Shard,
    Share as Share,
    Stored as Stored,
    build_id_of as build_id_of,
    read_chain as read_chain,
    read_manifest as read_manifest,
    served_steps as served_steps,
    stored as stored,
    write_manifest as write_manifest,
)
from ._open import OpenMix as OpenMix, map_stored as map_stored, open_chain as open_chain
from ._schedule import (
    MAX_ROWS as MAX_ROWS,
    MAX_SOURCES as MAX_SOURCES,
    MAX_STEPS as MAX_STEPS,
    Schedule as Schedule,
    arrange as arrange,
)
from ._streams import follows_end as follows_end, joined as joined
from ._targets import Targets as Targets
from ._write import (
    shard_steps as shard_steps,
    write_shard as write_shard,
    write_validation as write_validation,
)
