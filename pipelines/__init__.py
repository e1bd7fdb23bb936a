"""From one recipe to pinned, decontaminated, exactly mixed token shards.

Each command of `datatrove` and `decontam` is a function here, with the same name and options.
The public names are listed in `__init__.pyi`. Each is imported when it is first used, so that a
command pays only for what it runs.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
