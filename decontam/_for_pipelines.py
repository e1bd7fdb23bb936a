"""All of `decontam` that `pipelines` may use besides its public names. Not for users' programs.

The names are listed in the stub beside this file, and each is imported when it is first used.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub("decontam", __file__)
