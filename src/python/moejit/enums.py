"""The C API's enums and constants. The headers under include/moejit/ document them."""

from enum import IntEnum, IntFlag

ALL_ROWS = 2**32 - 1
FORMAT_NAME_SIZE = 64
NO_DEVICE = -1


class Status(IntEnum):
    OK = 0
    INVALID = 1
    UNSUPPORTED = 2
    NO_MEMORY = 3
    NO_DRIVER = 4
    NO_COMPILER = 5
    COMPILE = 6
    DRIVER = 7
    NOT_CACHED = 8
    IO = 9
    CORRUPT = 10


class Type(IntEnum):
    NONE = 0
    BF16 = 1
    F16 = 2
    F32 = 3
    E4M3 = 4
    E2M1 = 5
    E8M0 = 6
    U8 = 7
    I8 = 8
    I32 = 9
    U32 = 10
    I64 = 11
    INT1 = 12
    INT2 = 13
    INT4 = 14
    INT5 = 15
    INT6 = 16
    INT8 = 17


class Mode(IntEnum):
    AUTO = 0
    TUNE = 1
    DEFAULT = 2
    CACHE_ONLY = 3


class Zero(IntEnum):
    NONE = 0
    INT = 1
    FLOAT = 2
    OFFSET = 3


class Layout(IntEnum):
    ROW_MAJOR = 1
    PACKED_V1 = 2
    COLUMN_MAJOR = 3
    PACKED_8BIT_V1 = 4


class Origin(IntEnum):
    COMPRESSED_TENSORS = 1
    UNQUANTIZED = 2
    UNQUANTIZED_KN = 3
    GPTQ_V1 = 4
    GPTQ_V2 = 5
    AWQ = 6
    HQQ = 7
    ONNX_MATMUL_NBITS = 8
    ONNX_QMOE = 9
    FP8 = 10
    MXFP4 = 11
    NVFP4_MODELOPT = 12
    NVFP4_COMPRESSED_TENSORS = 13
    GGUF = 14
    FP8_DIVIDED = 15


class Recipe(IntEnum):
    NONE = 0
    TENSOR = 1
    EXPERT = 2
    ROW = 3
    BLOCK_1X128 = 4
    BLOCK_128X128 = 5
    BLOCK_1X32 = 6
    BLOCK_32X32 = 7
    BLOCK_1X16 = 8


class Grouping(IntEnum):
    SORTED = 0
    OFFSETS = 1
    LISTS = 2
    SIZES = 3
    BATCHED = 4
    CAPACITY = 5
    BLOCKS = 6
    K_OFFSETS = 7


class Rows(IntEnum):
    DEFAULT = 0
    TOKEN = 1
    ROUTE = 2
    POSITION = 3


class Function(IntEnum):
    SILU = 0
    GELU = 1
    GELU_TANH = 2
    RELU = 3
    RELU_SQUARED = 4
    CLAMPED_SWIGLU = 5
    EXPRESSION = 6
    SILU_THEN_CLAMP = 7
    SOFTCAPPED_SWIGLU = 8


class Gating(IntEnum):
    CONCATENATED = 0
    INTERLEAVED = 1
    SEPARATE = 2
    NONE = 3


class Scoring(IntEnum):
    NONE = 0
    SOFTMAX = 1
    SIGMOID = 2
    SQRT_SOFTPLUS = 3


class RouterFlag(IntFlag):
    GROUPS_BY_BEST = 1
    CORRECT_LOGITS = 2


class Projection(IntEnum):
    GATE_UP = 0
    DOWN = 1
    GATE = 2
    UP = 3
    SHARED = 4
    LATENT_IN = 8
    LATENT_OUT = 9
