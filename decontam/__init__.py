"""Find eval items in text: exactly, and at the speed of reading it.

>>> from decontam import Index, Item
>>> index = Index({"quiz": [Item("Which planet has the tallest known volcano?", answer="Mars")]})
>>> index.scan(["Which planet has the tallest known volcano? It is Mars.", "Hello."]).dropped
array([ True, False])
"""

import lazy_loader

# The public names are listed in `__init__.pyi`. Some import Numba, which --help must not wait for.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
