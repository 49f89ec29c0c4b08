"""Read task graphs from files and from Python objects, and write them.

Names are imported on first use, so that `storage` and `files` can be used without every reader.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
