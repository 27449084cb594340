"""What a run's record holds. Readers check it with these types, and ignore keys that they do not know."""

from typing import Annotated, Any, Literal, NotRequired, TypedDict

from msgspec import Meta

_Positive = Annotated[float, Meta(gt=0, lt=1e18)]
_Amount = Annotated[float, Meta(ge=0, lt=1e30)]
_Count = Annotated[int, Meta(ge=0)]
Kind = Literal["model", "script", "imported"]


class Settings(TypedDict):
    """What was in effect, which is not always what was asked for."""

    model: str | None
    runtime: str | None
    device: str | None
    machine: str | None
    batch: _Count | None
    streams: _Count | None
    threads: _Count | None
    precision: str | None


class Options(TypedDict, total=False):
    """In `args`, `config` and `env`, a mark stands for each private value: see privacy.py."""

    args: list[str]
    files: list[str]
    config: dict[str, str]
    env: dict[str, str]
    shapes: dict[str, list[int]] | list[int]


class Peaks(TypedDict):
    gflops_per_s: _Positive
    gb_per_s: _Positive
    precision: str | None


class Environment(TypedDict, total=False):
    runtime_version: str | None
    device_name: str | None
    execution_devices: list[str]
    cpu_count: _Count | None
    requests: _Count
    inputs: dict[str, str]
    # The inputs that `data` gave, each with its name there. The others were made up.
    inputs_from_data: dict[str, str]
    # What was done to images, where that came from, and the first image's path.
    preprocess: dict[str, Any]
    preprocess_source: str
    first_image: str
    # Whether the model declares its batch as dynamic.
    dynamic_batch: bool
    peaks: Peaks
    queue_ms: _Amount
    # On a GPU: whether the latency covers copying inputs and outputs. PyTorch's runs without this key did not.
    includes_transfers: bool
    properties: dict[str, Any]
    quantized_model: str
    # In runs of earlier releases: the variables that they left out of `env`.
    env_not_stored: list[str]
    # The end of what a script printed. Only earlier releases wrote it into the file.
    output: str | None
    # Where the files are that a script wrote on another machine.
    output_folder: str


class Note(TypedDict):
    kind: str
    message: str


class Turn(TypedDict):
    latency_ms: Annotated[list[_Positive], Meta(min_length=1)]
    calls_per_s: _Positive
    # Turns of one round with the same number were taken side by side. By default, its position.
    number: NotRequired[int]
    # The time of a fixed loop, around this turn.
    yardstick_ms: NotRequired[_Positive]
    # With several devices: the latency of one of them by itself.
    alone_ms: NotRequired[_Positive]


class Round(TypedDict):
    """What one fresh process measured."""

    # Rounds of different runs that have the same company took turns.
    company: NotRequired[str]
    other_load_cores: NotRequired[_Amount | None]
    cpu_time_ms: NotRequired[_Amount]
    # For one call.
    energy_j: NotRequired[_Amount]
    communication_ms: NotRequired[_Amount]
    # The part of a call that the counted process spent outside its kernels.
    counted_outside_ms: NotRequired[_Amount]
    compile_ms: _Amount | None
    first_inference_ms: _Amount | None
    peak_memory_mb: _Amount | None
    turns: Annotated[list[Turn], Meta(min_length=1)]


class Kernel(TypedDict):
    layer: str
    # The runtime's own name for it.
    name: str
    op: str
    # The kind of layer that it computes or serves, in the same words for every runtime.
    family: NotRequired[str]
    kernel: str | None
    device: str | None
    precision: str | None
    time_ms: _Amount | None
    host_ms: _Amount | None
    # Its time in each round.
    rounds_ms: list[_Amount | None]
    sources: list[str]
    inserted: bool
    # The path of the module that ran it.
    module: NotRequired[str]
    # In a script: the model that it belongs to, and how often that was called.
    model: NotRequired[str]
    calls: NotRequired[_Count]
    # In the body of a loop or branch: its executions per call of the model, and the runtime's name of that kernel.
    repeats: NotRequired[_Amount]
    inside: NotRequired[str]
    # In an If: which of its bodies.
    branch: NotRequired[Literal["then", "else"] | None]
    # The profiler's events per call whose cost its measured time held.
    events: NotRequired[_Amount]
    # In a training step.
    phase: NotRequired[Literal["forward", "backward", "optimizer"]]
    flops: NotRequired[_Amount | None]
    bytes: NotRequired[_Amount | None]
    # The positions of the kernels that it reads from.
    reads: NotRequired[list[_Count]]


class Node(TypedDict):
    """One of the model's own layers that depends on an input."""

    name: str
    op: str
    inputs: list[str]
    outputs: list[str]
    # Other names of its outputs.
    aliases: NotRequired[list[str]]
    # Where a converter split a layer, that layer's name.
    part_of: NotRequired[str]
    # The name of the Loop, Scan, If or SequenceMap whose body holds it.
    inside: NotRequired[str]
    # In an If: which of its bodies.
    branch: NotRequired[Literal["then", "else"] | None]
    attributes: NotRequired[dict[str, Any]]


class Graph(TypedDict):
    inputs: list[str]
    # Producers come first.
    nodes: list[Node]
    # Bytes per element and shape.
    tensors: dict[str, tuple[float | None, list[int] | None]]


class Module(TypedDict):
    # Dotted, as in `named_modules()`. The model's own is empty.
    path: str
    type: str
    # In a script: the model that it belongs to.
    model: NotRequired[str]


class Span(TypedDict):
    name: str
    # From the start of the step.
    start_ms: _Amount
    duration_ms: _Amount
    # The thread or stream.
    track: str
    # The `name` of its kernel.
    kernel: NotRequired[str]


class Output(TypedDict):
    name: str
    size: _Count
    sketch: list[float] | None


class Fingerprint(TypedDict):
    # A checksum.
    inputs: int
    outputs: list[Output]


class Reading(TypedDict):
    time_s: _Amount
    device: str
    utilization: _Amount | None
    memory_mb: _Amount | None
    clock_mhz: _Amount | None
    power_w: _Amount | None
    temperature_c: _Amount | None
    throttled_by: str | None


class Answers(TypedDict):
    """What a classifier made of the data."""

    # Alike for runs on the same data.
    data: str
    # For the first samples in one shuffled order; -1 where the scores were not numbers.
    classes: Annotated[list[int], Meta(min_length=1)]
    accuracy: NotRequired[_Amount]
    accuracy_top5: NotRequired[_Amount | None]


class Imported(TypedDict):
    """Where another tool's profile came from, and the figures that it states without the samples behind them."""

    format: str
    path: str
    # Whether its kernels stand in the order in which they ran.
    ordered: bool
    latency_ms: NotRequired[_Positive]
    # Whether that latency is a mean, and not a median.
    is_mean: NotRequired[bool]
    throughput: NotRequired[_Positive]
    iterations: NotRequired[_Count]
    compile_ms: NotRequired[_Amount]
    first_inference_ms: NotRequired[_Amount]


class Heading(TypedDict):
    """What is known of a run before it is measured."""

    id: Annotated[str, Meta(pattern=r"\A[0-9a-f]{8}\Z")]
    name: str
    # Whether the user chose the name.
    named: NotRequired[bool]
    # What to pass as the model to get it again.
    reference: NotRequired[str | None]
    options: Options
    settings: Settings


class Record(Heading):
    # A model that we called, a script or cell that was timed as a whole, or another tool's profile.
    kind: NotRequired[Kind]
    created: str
    # Earlier releases know a script by this key.
    script: NotRequired[bool]
    imported: NotRequired[Imported]
    # The SHA-256 of the model's files and of the data's, by path.
    file_digests: NotRequired[dict[str, str]]
    # The files of the store that it read, which `delete` leaves while the run is there.
    stored_files: NotRequired[list[str]]
    environment: Environment
    notes: list[Note]
    rounds: list[Round]
    kernels: list[Kernel]
    graph: Graph
    # The model's modules, parents first.
    modules: NotRequired[list[Module]]
    # One step, in the order of starting.
    timeline: NotRequired[list[Span]]
    monitor: NotRequired[list[Reading]]
    answers: NotRequired[Answers]
    fingerprints: NotRequired[list[Fingerprint]]


class Variant(Heading):
    # Why it failed. A variant without this is the run of its id.
    error: NotRequired[str]
    # What tells it from variants with the same settings, if not a number.
    fallback_label: str | None


class Trial(TypedDict):
    """A set-up that tuning measured briefly."""

    run: str
    latency_ms: _Amount | None
    throughput: _Amount | None
    accuracy: _Amount | None
    agreement: _Amount | None


class Tuning(TypedDict):
    max_latency_ms: _Amount | None
    min_accuracy: Annotated[float, Meta(ge=0, le=1)] | None
    trials: list[Trial]


class Outline(TypedDict):
    """What a comparison holds besides its runs."""

    variants: list[Variant]
    tuning: Tuning | None
