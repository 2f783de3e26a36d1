"""The types and constants that OpenCL C gives every program, after the 2.0 specification.

Clang can declare the built-in functions on demand, but these it takes from a header, which the
libclang wheel lacks. Together they take the place of `opencl-c.h`, whose 17,000 declarations are
nearly all of the time that a check would take.
"""

import math

FLAGS = (
    *("-x", "cl", "-cl-std=CL2.0", "-target", "nvptx64-nvidia-nvcl", "-w"),
    *("-cl-no-stdinc", "-Xclang", "-fdeclare-opencl-builtins"),
)
SCALARS = "char uchar short ushort int uint long ulong float double half".split()  # noqa: SIM905
WIDTHS = (2, 3, 4, 8, 16)

_TYPES = """
typedef unsigned char uchar; typedef unsigned short ushort;
typedef unsigned int uint; typedef unsigned long ulong;
typedef ulong size_t, uintptr_t; typedef long ptrdiff_t, intptr_t;
typedef uint cl_mem_fence_flags; typedef int kernel_enqueue_flags_t, clk_profiling_info;
typedef struct { uint dimensions; size_t offsets[3], sizes[3], groups[3]; } ndrange_t;
typedef enum memory_scope {
  memory_scope_work_item, memory_scope_work_group, memory_scope_device,
  memory_scope_all_svm_devices, memory_scope_sub_group
} memory_scope;
typedef enum memory_order {
  memory_order_relaxed, memory_order_acquire = 2, memory_order_release, memory_order_acq_rel,
  memory_order_seq_cst
} memory_order;
int printf(constant const char*, ...);
#define ATOMIC_VAR_INIT(value) (value)
#define kernel_exec(size, type) __kernel
#define __kernel_exec kernel_exec
"""
_CONSTANTS = """
    NULL=((void*)0) MAXFLOAT=FLT_MAX HUGE_VALF=__builtin_inff() HUGE_VAL=__builtin_inf()
    INFINITY=__builtin_inff() NAN=__builtin_nanf("") FP_ILOGB0=INT_MIN FP_ILOGBNAN=INT_MAX
    CHAR_BIT=8 SCHAR_MAX=127 SCHAR_MIN=(-128) CHAR_MAX=127 CHAR_MIN=(-128) UCHAR_MAX=255
    SHRT_MAX=32767 SHRT_MIN=(-32768) USHRT_MAX=65535 INT_MAX=0x7fffffff INT_MIN=(~INT_MAX)
    UINT_MAX=(~0U) LONG_MAX=0x7fffffffffffffffL LONG_MIN=(~LONG_MAX) ULONG_MAX=(~0UL)
    FLT_RADIX=2 DBL_RADIX=2 ATOMIC_FLAG_INIT=0 MAX_WORK_DIM=3
    CLK_LOCAL_MEM_FENCE=1 CLK_GLOBAL_MEM_FENCE=2 CLK_IMAGE_MEM_FENCE=4
    CLK_ADDRESS_NONE=0 CLK_ADDRESS_CLAMP_TO_EDGE=2 CLK_ADDRESS_CLAMP=4 CLK_ADDRESS_REPEAT=6
    CLK_ADDRESS_MIRRORED_REPEAT=8 CLK_NORMALIZED_COORDS_FALSE=0 CLK_NORMALIZED_COORDS_TRUE=1
    CLK_FILTER_NEAREST=16 CLK_FILTER_LINEAR=32
    CL_COMPLETE=0 CL_RUNNING=1 CL_SUBMITTED=2 CL_QUEUED=3 CLK_SUCCESS=0 CLK_ENQUEUE_FAILURE=(-101)
    CLK_ENQUEUE_FLAGS_NO_WAIT=0 CLK_ENQUEUE_FLAGS_WAIT_KERNEL=1 CLK_ENQUEUE_FLAGS_WAIT_WORK_GROUP=2
    CLK_NULL_QUEUE=0 CLK_PROFILING_COMMAND_EXEC_TIME=1 CLK_INVALID_QUEUE=(-102)
    CLK_INVALID_NDRANGE=(-160) CLK_INVALID_EVENT_WAIT_LIST=(-57) CLK_DEVICE_QUEUE_FULL=(-161)
    CLK_INVALID_ARG_SIZE=(-51) CLK_EVENT_ALLOCATION_FAILURE=(-100) CLK_OUT_OF_RESOURCES=(-5)
    CLK_NULL_EVENT=__builtin_astype(~0UL,clk_event_t)
    CLK_NULL_RESERVE_ID=__builtin_astype(~0UL,reserve_id_t)
"""
# Clang declares a built-in only if the feature that it belongs to is defined.
_FEATURES = """
    pipes generic_address_space work_group_collective_functions atomic_order_acq_rel images
    atomic_order_seq_cst atomic_scope_device atomic_scope_all_devices device_enqueue
    read_write_images program_scope_global_variables
"""
# Names that count up from a value.
_IMAGE_FORMATS = {
    0x10B0: "R A RG RA RGB RGBA BGRA ARGB INTENSITY LUMINANCE Rx RGx RGBx DEPTH DEPTH_STENCIL sRGB "
    "sRGBx sRGBA sBGRA ABGR",
    0x10D0: "SNORM_INT8 SNORM_INT16 UNORM_INT8 UNORM_INT16 UNORM_SHORT_565 UNORM_SHORT_555 "
    "UNORM_INT_101010 SIGNED_INT8 SIGNED_INT16 SIGNED_INT32 UNSIGNED_INT8 UNSIGNED_INT16 "
    "UNSIGNED_INT32 HALF_FLOAT FLOAT UNORM_INT24",
}
_LIMITS = "DIG MANT_DIG MAX_10_EXP MAX_EXP MIN_10_EXP MIN_EXP MAX MIN EPSILON"
_NUMBERS = {
    **{"E": math.e, "LOG2E": 1 / math.log(2), "LOG10E": 1 / math.log(10), "LN2": math.log(2)},
    **{"LN10": math.log(10), "PI": math.pi, "PI_2": math.pi / 2, "PI_4": math.pi / 4},
    **{"1_PI": 1 / math.pi, "2_PI": 2 / math.pi, "2_SQRTPI": 2 / math.sqrt(math.pi)},
    **{"SQRT2": math.sqrt(2), "SQRT1_2": math.sqrt(0.5)},
}


def prelude() -> str:
    vectors = {f"{scalar}{n}": (scalar, n) for scalar in SCALARS for n in WIDTHS}
    macros = dict(pair.split("=") for pair in _CONSTANTS.split())
    macros |= {f"__opencl_c_{feature}": "1" for feature in _FEATURES.split()}
    for first, names in _IMAGE_FORMATS.items():
        macros |= {f"CLK_{name}": str(value) for value, name in enumerate(names.split(), first)}
    for kind, ending, suffix in ("FLT", "_F", "f"), ("DBL", "", ""):
        macros |= {f"{kind}_{limit}": f"__{kind}_{limit}__" for limit in _LIMITS.split()}
        macros |= {f"M_{name}{ending}": f"{value}{suffix}" for name, value in _NUMBERS.items()}
    for name in (*SCALARS, *vectors, "size_t", "ptrdiff_t", "intptr_t", "uintptr_t"):
        macros[f"as_{name}(x)"] = f"__builtin_astype(x, {name})"
    lines = [
        _TYPES,
        "#pragma OPENCL EXTENSION cl_khr_fp16 : enable",
        *(
            f"typedef {s} {v} __attribute__((ext_vector_type({n})));"
            for v, (s, n) in vectors.items()
        ),
        "#pragma OPENCL EXTENSION cl_khr_fp16 : disable",
        *(f"#define {name} {value}" for name, value in macros.items()),
    ]
    return "\n".join(lines) + "\n"
