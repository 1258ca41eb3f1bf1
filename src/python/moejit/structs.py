"""The C API's structs: `LayerDesc` is moejit_layer_desc. The headers document their fields."""

from ctypes import CFUNCTYPE, c_char_p, c_uint32, c_uint64, c_void_p
from typing import Annotated, Any

from ._struct import F32, F64, I32, U32, U64, Pointer, Struct, Text, struct

LogFn = CFUNCTYPE(None, c_void_p, c_uint32, c_char_p)
ProgressFn = CFUNCTYPE(None, c_void_p, c_char_p, c_uint32, c_uint32)
AllocFn = CFUNCTYPE(c_void_p, c_void_p, c_uint64)
ReleaseFn = CFUNCTYPE(None, c_void_p, c_void_p)
ReclaimFn = CFUNCTYPE(None, c_void_p)


@struct
class ContextOptions(Struct):
    struct_size: U32
    device: I32
    arch: Text
    mode: U32
    compile_threads: U32
    cache_dir: Text
    cache_path: Text
    nvrtc_path: Text
    template_dir: Text
    disabled_families: Text
    log: Annotated[Any, LogFn]
    progress: Annotated[Any, ProgressFn]
    alloc: Annotated[Any, AllocFn]
    release: Annotated[Any, ReleaseFn]
    user: Pointer
    cache_limit: U64
    record_path: Text
    cuda_major: U32
    reserved: U32
    reclaim: Annotated[Any, ReclaimFn]


@struct
class ContextInfo(Struct):
    struct_size: U32
    mode: U32
    arch: Text
    device_name: Text
    multiprocessors: U32
    shared_memory: U32
    cache_dir: Text
    cache_path: Text
    kernels_compiled: U64
    kernels_cached: U64
    kernels_unsaved: U64
    buckets_tuned: U64
    winners_unsaved: U64
    compile_seconds: F64
    tune_seconds: F64
    kernels_missed: U64
    winners_used: U64
    cache_limit: U64


@struct
class CompileArgs(Struct):
    struct_size: U32
    plan_count: U32
    plans: Pointer
    tokens: Pointer
    token_count: U32
    candidates: U32
    packer: U32
    reserved: U32


@struct
class Format(Struct):
    element: U32
    scale: U32
    group: U32
    zero: U32
    flags: U32
    reserved: Annotated[Any, c_uint32 * 3]


@struct
class Matrix(Struct):
    format: Format
    layout: U32
    n: U32
    k: U32
    interleaved: U32
    reserved: Annotated[Any, c_uint32 * 4]


@struct
class Tensor(Struct):
    data: Pointer
    name: Text
    type: U32
    rank: U32
    shape: Annotated[Any, c_uint64 * 4]


@struct
class Range(Struct):
    first: U32
    count: U32


@struct
class Source(Struct):
    struct_size: U32
    origin: U32
    n: U32
    k: U32
    bits: U32
    group: U32
    block_rows: U32
    swizzled: U32
    ggml_type: U32
    hqq_axis0: U32
    codes: Tensor
    scales: Tensor
    zeros: Tensor
    group_index: Tensor
    global_scale: Tensor
    rows: Range
    columns: Range


@struct
class PackArgs(Struct):
    struct_size: U32
    part_count: U32
    parts: Pointer
    packed: Pointer
    packed_bytes: U64
    context: Pointer
    stream: Pointer
    matrix: Pointer


@struct
class Scaling(Struct):
    recipe: U32
    swizzled: U32


@struct
class Scales(Struct):
    data: Pointer
    global_: Pointer
    row_stride: U64
    block_stride: U64
    expert_stride: U64
    bytes: U64


@struct
class GemmDesc(Struct):
    struct_size: U32
    experts: U32
    weights: Matrix
    top_k: U32
    max_tokens: U32
    input_type: U32
    output_type: U32
    bias_type: U32
    router_weights: U32
    grouping: U32
    index_type: U32
    input_rows: U32
    output_rows: U32
    input_alignment: U32
    output_alignment: U32
    weight_alignment: U32
    bucket_count: U32
    buckets: Pointer
    config: Text
    block_rows: U32
    rows: U32
    input_layout: U32
    output_layout: U32
    input_scaling: Scaling
    weight_scaling: Scaling
    fast_accumulation: U32
    split_k: U32
    scatter_add: U32
    reserved: U32


@struct
class GemmArgs(Struct):
    struct_size: U32
    tokens: U32
    weights: Pointer
    weight_stride: U64
    expert_stride: U64
    input: Pointer
    input_stride: U64
    input_expert_stride: U64
    output: Pointer
    output_stride: U64
    output_expert_stride: U64
    input_scales: Scales
    weight_scales: Scales
    bias: Pointer
    bias_stride: U64
    router_weights: Pointer
    sorted: Pointer
    offsets: Pointer
    counts: Pointer
    routes: Pointer
    block_experts: Pointer
    route_slots: U64
    destinations: Pointer
    destination_rows: U64
    min_rows: U64
    workspace: Pointer
    workspace_bytes: U64
    stream: Pointer


@struct
class Router(Struct):
    scoring: U32
    logits_type: U32
    normalize: U32
    factor: F32
    correction: U32
    groups: U32
    top_groups: U32
    flags: U32


@struct
class RouteDesc(Struct):
    struct_size: U32
    experts: U32
    top_k: U32
    router: Router


@struct
class RouteArgs(Struct):
    struct_size: U32
    tokens: U32
    logits: Pointer
    logits_stride: U64
    correction: Pointer
    ids: Pointer
    weights: Pointer
    stream: Pointer


@struct
class Activation(Struct):
    function: U32
    alpha: F32
    beta: F32
    limit: F32
    expression: Text


@struct
class Linear(Struct):
    weights: Matrix
    weight_scaling: Scaling
    weight_alignment: U32
    bias_type: U32
    input_type: U32
    input_recipe: U32
    fast_accumulation: U32
    reserved: Annotated[Any, c_uint32 * 3]
    config: Text


@struct
class Mlp(Struct):
    gating: U32
    reserved: U32
    gate: Linear
    up: Linear
    down: Linear


@struct
class Latent(Struct):
    in_: Linear
    out: Linear
    norm_epsilon: F32
    reserved: U32


@struct
class LayerDesc(Struct):
    struct_size: U32
    experts: U32
    top_k: U32
    max_tokens: U32
    type: U32
    alignment: U32
    routed: Mlp
    shared: Mlp
    activation: Activation
    router: Router
    id_type: U32
    weights_input: U32
    shared_gate: U32
    unreduced: U32
    global_experts: U32
    capacity: U32
    max_multiprocessors: U32
    batch_invariant: U32
    dependent_launch: U32
    shared_limit: F32
    max_workspace_bytes: U64
    latent: Latent


@struct
class LinearArgs(Struct):
    weights: Pointer
    weight_stride: U64
    expert_stride: U64
    weight_scales: Scales
    bias: Pointer
    bias_stride: U64
    input_scale: Pointer


@struct
class MlpArgs(Struct):
    gate: LinearArgs
    up: LinearArgs
    down: LinearArgs


@struct
class LatentArgs(Struct):
    in_: LinearArgs
    out: LinearArgs
    norm_weight: Pointer


@struct
class LayerArgs(Struct):
    struct_size: U32
    tokens: U32
    input: Pointer
    input_stride: U64
    output: Pointer
    output_stride: U64
    routed: MlpArgs
    shared: MlpArgs
    ids: Pointer
    ids_stride: U64
    weights: Pointer
    logits: Pointer
    logits_stride: U64
    correction: Pointer
    shared_logits: Pointer
    shared_logits_stride: U64
    expert_map: Pointer
    counts: Pointer
    workspace: Pointer
    workspace_bytes: U64
    stream: Pointer
    latent: LatentArgs


@struct
class CheckpointInfo(Struct):
    struct_size: U32
    layers: U32
    experts: U32
    top_k: U32
    hidden: U32
    intermediate: U32
    activation_type: U32
    interleaved: U32
    architecture: Text
    latent: U32
    reserved: U32


@struct
class PartOfLayer(Struct):
    layer: U32
    rank: U32
    ranks: U32


@struct
class RouterTensors(Struct):
    struct_size: U32
    reserved: U32
    weight: Tensor
    bias: Tensor
    correction: Tensor
    shared_gate: Tensor
    latent_norm: Tensor


@struct
class LoadArgs(Struct):
    struct_size: U32
    part: PartOfLayer
    projection: U32
    first_expert: U32
    expert_count: U32
    reserved: U32
    matrix: Pointer
    packed: Pointer
    packed_bytes: U64
    context: Pointer
