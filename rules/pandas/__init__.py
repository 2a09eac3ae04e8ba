"""pandas. Its Python is followed, and these files stand in for the compiled parts that it calls.

Those are private. One that a version lacks is passed over, and a result that is not the library's
own is refused.
"""

from . import constant_tables, groups, internals, moving, windows  # noqa: F401
