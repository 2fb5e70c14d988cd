"""Makes the files in notebooks/checks/ importable, as this module's submodules.

They are a part of the book, and lie beside its chapters. But they need a name that any process can
import, since a borrowed answer may be sent to a study's workers.
"""

from rlbook._utils.origin import CHECKS

__path__ = [str(CHECKS)]
