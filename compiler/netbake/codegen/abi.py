"""What generated code and the runtime agree on. runtime/include/netbake.h has the other half."""

import enum

from netbake.te import dtypes

# Of the arena, the scratch and the parameters: a cache line, and the widest vector.
ALIGNMENT = 64

# The values of netbake_dtype.
DTYPE_CODES = {dtype: code for code, dtype in enumerate(dtypes.STORABLE)}


class Status(enum.IntEnum):
    """The values of netbake_status that generated code returns."""

    OK = 0
    INDEX = 5
    CPU = 6
