"""What an op is, as named sets of op types: `node.op in kinds.VARIABLES`."""

from __future__ import annotations

import re
from collections.abc import Callable

from tfc.graphdef import registry


class Kind:
    """A set of op types: words that are regular expressions, a test, or both.

    Membership is decided at the first question, so a kind costs nothing at start-up.
    """

    def __init__(self, words: str = "", test: Callable[[str], bool] | None = None) -> None:
        self._pattern = "|".join(words.split())
        self._test = test
        # A test asks the registry, which grows when a library is loaded.
        self._is_fixed = test is None
        self._members: dict[object, bool] = {}

    def __contains__(self, op_type: object) -> bool:
        found = self._members.get(op_type)
        if found is None:
            found = isinstance(op_type, str) and self._decide(op_type)
            if self._is_fixed:
                self._members[op_type] = found
        return found

    def __or__(self, other: Kind) -> Kind:
        return self._combined(other, lambda op_type: op_type in self or op_type in other)

    def __sub__(self, other: Kind) -> Kind:
        return self._combined(other, lambda op_type: op_type in self and op_type not in other)

    def _combined(self, other: Kind, test: Callable[[str], bool]) -> Kind:
        kind = Kind(test=test)
        kind._is_fixed = self._is_fixed and other._is_fixed
        return kind

    def _decide(self, op_type: str) -> bool:
        if self._pattern and re.fullmatch(self._pattern, op_type):
            return True
        return self._test is not None and self._test(op_type)


def _is_stateful(op_type: str) -> bool:
    record = registry.find(op_type)
    return record is not None and record.is_stateful


def _takes_ref(op_type: str) -> bool:
    record = registry.find(op_type)
    return record is not None and any(argument.is_ref for argument in record.inputs)


def _gives_ref(op_type: str) -> bool:
    record = registry.find(op_type)
    return record is not None and any(argument.is_ref for argument in record.outputs)


def _calls_functions(op_type: str) -> bool:
    record = registry.find(op_type)
    return record is None or record.takes_functions


def _any_version(words: str) -> Kind:
    return Kind(" ".join(rf"(Experimental)?{word}(V\d+)?" for word in words.split()))


# Sources of values.
CONSTANTS = Kind("Const HostConst")
PLACEHOLDERS = Kind("Placeholder PlaceholderV2")
FEEDABLE = PLACEHOLDERS | Kind("PlaceholderWithDefault")
# The attribute of a placeholder whose default meant training: the value that does not.
FOR_INFERENCE = "_for_inference"
SHAPE_READS = Kind("Shape ShapeN Size Rank")
# They give their first input, unchanged.
PASS_THROUGH = Kind(
    "Identity Snapshot StopGradient PreventGradient CheckNumerics(V2)? EnsureShape Print"
    " PlaceholderWithDefault GuaranteeConst"
)
IGNORES_VALUES = SHAPE_READS | Kind("ZerosLike")

# Control flow, as functions.
CALLS = Kind("PartitionedCall StatefulPartitionedCall")
INLINED = CALLS | Kind("BatchFunction")  # Their function can take their place.
WHILES = Kind("While StatelessWhile")
IFS = Kind("If StatelessIf")
CASES = Kind("Case StatelessCase")
BRANCHES = IFS | CASES
CALLERS = Kind(test=_calls_functions)  # A function itself, or an op with one as an attribute.
XLA_ONLY = Kind(r"Xla(?!CallModule)\w+")  # They run only inside a compiled function.

# Control flow, as TensorFlow 1's frames.
SWITCHES = Kind("Switch RefSwitch _SwitchN")
MERGES = Kind("Merge RefMerge")
ENTERS = Kind("Enter RefEnter")
EXITS = Kind("Exit RefExit")
BACK_EDGES = Kind("NextIteration RefNextIteration")
FRAMING = SWITCHES | MERGES | ENTERS | EXITS | BACK_EDGES | Kind("LoopCond")
PLUMBING = CONSTANTS | FRAMING | Kind("Identity NoOp")  # They compute nothing.
TRANSFERS = Kind("_(Device)?(Arg|Retval) _(Host)?(Send|Recv)")  # A session adds them to a run.
TENSOR_ARRAY_FLOWS = Kind(r"TensorArray(Write)?V\d")
LIST_OPS = Kind(r"\w*TensorList\w*")
LIST_POPS = Kind("TensorListPopBack")  # The only way in which a gradient reads a loop's tape.
LOOPS = WHILES | BACK_EDGES | Kind("For")

# Variables and tables.
VARIABLES = Kind("Variable VariableV2 VarHandleOp")
TRAINABLE = "_trainable"  # The attribute in which such an op may say whether it is.
VARIABLE_READS = Kind("ReadVariableOp ResourceGather ResourceGatherNd")
INITIALIZED_TESTS = Kind("VarIsInitializedOp IsVariableInitialized")
ASSIGNMENTS = Kind("Assign AssignVariableOp")  # They set the whole value.
OPTIMIZER_STEPS = Kind(r"(Resource)?(Sparse)?Apply\w+")
VARIABLE_WRITES = OPTIMIZER_STEPS | Kind(
    r"Assign\w* (Resource)?StridedSliceAssign (Resource)?CountUpTo ResourceScatter\w+"
    r" Scatter(Nd)?(Update|Add|Sub|Mul|Div|Min|Max) DisableCopyOnRead"
)
MUTABLE_TABLES = Kind("Mutable(HashTable|HashTableOfTensors|DenseHashTable)(V2)?")
TABLES = MUTABLE_TABLES | Kind("HashTable HashTableV2")
TABLE_READS = Kind("LookupTable(Find|Size|Export)(V2)?")
TABLE_FILLERS = Kind(r"InitializeTable\w* LookupTableImport(V2)?")
TABLE_WRITES = TABLE_FILLERS | Kind("LookupTable(Insert|Remove)(V2)?")
NAMED_RESOURCES = Kind("VarHandleOp HashTableV2 MutableHashTableV2")  # Known by their op's name.
STATE = VARIABLES | MUTABLE_TABLES  # What a checkpoint holds.
INITIALIZERS = ASSIGNMENTS | TABLE_FILLERS
SAVERS = Kind(r"Save(V2|Slices)? MergeV2Checkpoints")
RESTORERS = Kind("Restore(V2|Slice)?")
FILE_NAMERS = Kind(r"ShardedFile\w+")
SUMMARIES = Kind(r"\w*Summary\w*")
WEIGHT_READS = Kind("Identity ReadVariableOp Dequantize Cast")  # They hand on a stored weight.

# Input pipelines.
PIPELINES = Kind("(Padding|Priority)?(FIFO|RandomShuffle)?Queue(V2)? Iterator(V2)?")
ITERATOR_READS = Kind("IteratorGetNext IteratorGetNextSync")
QUEUE_READS = Kind(
    r"QueueDequeue\w* ReaderRead(UpTo)?(V2)? (Ordered)?(Map)?(Unstage\w*|Peek) StagePeek"
    r" BarrierTakeMany \w*AccumulatorTakeGradient"
)
STAGING = Kind("((Ordered)?Map)?Stage")
PIPELINE_FILLERS = STAGING | Kind(r"QueueEnqueue\w* MakeIterator BarrierInsert\w*")
PIPELINE_CONTROLS = Kind(r"Queue(Size|Close)\w* Iterator(To|From)StringHandle\w*")
DATASETS = Kind(r"\w+Dataset(V\d)?")
EXAMPLE_PARSERS = Kind("ParseExample ParseExampleV2 ParseSingleExample")

# Effects. The registry marks too many ops as stateful, and misses a few.
RANDOM = Kind(
    r"Random(?!ShuffleQueue|Dataset|IndexShuffle|GammaGrad)\w+ (Parameterized)?TruncatedNormal"
    r" Multinomial \w+CandidateSampler SampleDistortedBoundingBox(V2)? Fractional(Avg|Max)Pool"
)
STATEFUL = Kind(test=_is_stateful) | RANDOM
CHECKS = Kind("Assert")  # They have to run, and do no harm if they run twice.
# They give the same again, unless something wrote in between.
STATE_READS = VARIABLE_READS | TABLE_READS | INITIALIZED_TESTS | Kind("VariableShape")
# Marked stateful, yet they only name a resource, pass a value on, or leave effects to a callee.
WITHOUT_EFFECT = VARIABLES | TABLES | CALLS | WHILES | BRANCHES | Kind("CheckNumerics(V2)?")
RUN_LOCAL = Kind(r"TensorArray\w* Stack(Push|Pop|Close)?V2")  # Their state ends with the run.
_HARMLESS = WITHOUT_EFFECT | STATE_READS | CHECKS | RUN_LOCAL
TAKES_REF = Kind(test=_takes_ref)
GIVES_REF = Kind(test=_gives_ref)
_WRITES_IN_PLACE = (TAKES_REF | Kind(r"Inplace\w+")) - Kind(r"Ref\w+")
# They may keep an input, write to one, or give another result next time.
# An XLA module takes no resource, so only the functions that it calls can have an effect.
CHANGES_STATE = (STATEFUL | _WRITES_IN_PLACE) - _HARMLESS - Kind("XlaCallModule")
_PROMPT = Kind(r"InitializeTable(V2)? LookupTable\w+ Print(V2)? Timestamp")
# They may wait, on a queue for instance, and not finish by themselves.
MAY_BLOCK = STATEFUL - _HARMLESS - VARIABLE_WRITES - RANDOM - _PROMPT

# Reaching outside the model.
WRITES_FILES = _any_version(
    r"WriteFile Save(Slices|Dataset)? MergeV2Checkpoints (Cache|Snapshot)Dataset DatasetToTFRecord"
    r" Write\w*Summary CreateSummary\w+Writer ImportEvent DumpTensor CalibrationStatisticsSaver"
    r" SqlDataset FileSystemSetConfiguration"
)
READS_FILES = _any_version(
    r"ReadFile (DTensor)?Restore(Slice)? MatchingFiles(Dataset)? ImmutableConst"
    r" (FixedLengthRecord|TextLine|TFRecord|LMDB|WholeFile|CSV|ArrayRecord)(Reader|Dataset)"
    r" ReaderRead(UpTo)? RecordInput InitializeTableFromTextFile LoadAndRemapMatrix LoadDataset"
    r" GenerateVocabRemapping Skipgram \w*Snapshot\w+"
)
USES_NETWORK = _any_version(
    r"(Try)?Rpc\w* DataServiceDataset RegisterDataset DistributedSave RemoteCall"
)
RUNS_PYTHON = Kind("PyFunc PyFuncStateless EagerPyFunc")
RUNS_FOREIGN_CODE = RUNS_PYTHON | _any_version("XlaCallModule XlaCustomCall MlirPassthroughOp")
PRINTS = _any_version("Print")
ENDS_PROCESS = Kind("Abort")
REACHES_OUTSIDE = (
    WRITES_FILES | READS_FILES | USES_NETWORK | RUNS_FOREIGN_CODE | PRINTS | ENDS_PROCESS
)
# They change what a later run on the same session sees. A variable's handle, fed to an op that
# is not known here, counts.
WRITES_STATE = CHANGES_STATE - (RANDOM | PRINTS | SAVERS | Kind("Timestamp DisableCopyOnRead"))

# Their kernels are for a GPU or a TPU, or have left TensorFlow.
OFTEN_WITHOUT_KERNEL = Kind(
    r"Cudnn\w+ Nccl\w+ I?R?FFTND SparseMatrix(Add|Mul|Softmax\w*|Zeros) CTCLossV2"
    r" GenerateBoundingBoxProposals MaxPoolGradGradWithArgmax \w*BoostedTrees\w+"
    r" (In|Out)feed\w+ CrossReplicaSum TPUPartitionedCall TPUOrdinalSelector"
)

# Arithmetic.
ADDITIONS = Kind("Add AddV2")
COMPARISONS = Kind("(Less|Greater)(Equal)? (Not)?Equal")
LOGICAL = Kind("Logical(And|Or|Not)")
# Each element of the result comes from the same element of every input, after broadcasting.
BROADCASTING = ADDITIONS | Kind(
    "Mul Pow RealDiv SquaredDifference Sub (Less|Greater)(Equal)? Maximum Minimum SelectV2"
)
# The first output has the first size of the first input.
KEEPS_BATCH = Kind(
    "Abs Cast Erf Exp Identity Log Neg Rsqrt Sqrt Square Tanh Elu LeakyRelu LogSoftmax Relu Relu6"
    " Selu Sigmoid Softmax Softplus BiasAdd Conv2D Conv3D DepthwiseConv2dNative FusedBatchNormV3"
    " LRN AvgPool AvgPool3D MaxPool MaxPool3D StopGradient"
)
RESIZES_ON_EVERY_DEVICE = Kind("ResizeBilinear ResizeNearestNeighbor")
LAYERS = Kind(r"(Batch|Quantized)?MatMul(V\d)? Conv[23]D\w* DepthwiseConv2dNative Einsum")
BATCH_NORMS = Kind(r"FusedBatchNorm\w*")
CONVOLUTIONS = Kind("Conv2D Conv3D DepthwiseConv2dNative")
MATRIX_PRODUCTS = Kind("MatMul BatchMatMul BatchMatMulV2")
POOLS = Kind("MaxPool AvgPool MaxPool3D AvgPool3D")
REDUCTIONS = Kind("Sum Mean Max Min Prod All Any")
RESIZES = Kind("Resize(Bilinear|Bicubic|NearestNeighbor|Area)")
RESHAPES = Kind("Reshape Squeeze ExpandDims")
COPIES = Kind("Identity IdentityN StopGradient PreventGradient Snapshot")
EXPANDING = Kind("Fill Range Tile BroadcastTo")  # Their result may be far larger than their inputs.
_UNARY = Kind(
    "Abs Cast Erf Erfc Exp Floor Log Log1p Neg Reciprocal Round Rsqrt Sqrt Square Tanh Elu Selu"
    r" LeakyRelu Relu Relu6 Sigmoid Softplus Dequantize FakeQuantWithMinMax(Args|Vars(PerChannel)?)"
)
# Each element of the result comes from the same element of every input. Unlike `BROADCASTING`,
# which the optimiser rewrites, this lists all such ops.
ELEMENTWISE = (_UNARY | BROADCASTING | COMPARISONS | LOGICAL) | Kind(
    r"A?(Sin|Cos|Tan|sin|cos|tan)h? Atan2 Ceil Rint Sign Expm1 Inv Erfinv Ndtri Softsign Lgamma"
    r" Digamma Polygamma Igammac? Zeta Betainc Bessel[IJKY][01]e? Is(Nan|Inf|Finite) NextAfter"
    r" Complex(Abs)? Real Imag Angle Conj (Floor|Truncate)?(Div|Mod) (Div|Mul)NoNan"
    r" Bitwise(And|Or|Xor) Invert (Left|Right)Shift ApproximateEqual AddN BiasAdd(V1)? ClipByValue"
    r" Select Bucketize AsString String(Lower|Upper|Strip|Length|Join|ToNumber|ToHashBucket\w*)"
    r" (Static)?Regex(Replace|FullMatch) Substr (En|De)codeBase64 UnicodeScript"
    r" LookupTableFind(V2)? Xdivy Xlogy Xlog1py"
)
# They do the same to each slice along the first axis of their images or sounds.
ON_EACH_IMAGE = (CONVOLUTIONS | POOLS | RESIZES) | Kind(
    "Conv2DBackpropInput Conv3DBackpropInputV2 DepthwiseConv2dNativeBackpropInput MaxPoolV2 LRN"
    " Dilation2D DepthToSpace SpaceToDepth Extract(Image|Volume)Patches ScaleAndTranslate Mfcc"
)
# The first output has the shape of the first input.
KEEPS_SHAPE = (_UNARY | COPIES | BATCH_NORMS) | Kind(
    "BiasAdd Softmax LogSoftmax LRN ClipByValue ZerosLike OnesLike AddN CheckNumerics"
)
# Pure, and quick for their size, so they can be computed while loading.
FOLDABLE = (
    _UNARY | BROADCASTING | RESHAPES | REDUCTIONS | EXPANDING | SHAPE_READS | LOGICAL
) | Kind(
    "Transpose ConcatV2 Pack Unpack Slice StridedSlice Split SplitV Gather GatherV2 ReverseV2"
    " ZerosLike OnesLike FloorDiv FloorMod Equal NotEqual Select ClipByValue InvertPermutation"
)
# What a loss or a metric does to a prediction before it meets the labels.
TOWARD_LOSS = Kind("Log LogSoftmax Reshape ArgMax Cast Maximum Minimum ClipByValue Neg")
# Cheaper to compute again than to keep.
CHEAP = (SHAPE_READS | ADDITIONS | COMPARISONS | LOGICAL) | Kind(
    r"Placeholder Const Identity IdentityN StopGradient EnsureShape Range Reshape Squeeze"
    r" ExpandDims Fill ZerosLike OnesLike BroadcastTo BroadcastGradientArgs Cast Pack Unpack"
    r" ConcatV2 ConcatOffset Split SplitV Slice StridedSlice AddN BiasAdd Sub Mul RealDiv FloorDiv"
    r" FloorMod Neg Abs Square Floor Maximum Minimum Relu Relu6 \w+Grad Select SelectV2"
)
# The shapes of their inputs limit their time, whatever the values are.
BOUNDED = ((FOLDABLE - EXPANDING) | KEEPS_SHAPE | KEEPS_BATCH | FEEDABLE | MATRIX_PRODUCTS) | Kind(
    r"NoOp Const ArgMin ArgMax VarHandleOp VariableV2 ReadVariableOp ImmutableConst"
)
# Their own kernels do nothing: with oneDNN switched on, TensorFlow swaps them for others.
ONEDNN_ONLY = Kind(r"Quantized(Conv2D|MatMul)\w+ QuantizedDepthwiseConv2D\w*")
