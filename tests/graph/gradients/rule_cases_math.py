"""Cases for elementwise ops, reductions, products, transforms and linear algebra."""

import itertools

import numpy as np

from tests.graph.gradients.rule_check import case, op

C = np.complex128
POSITIVE = (0.3, 2.0)
BOTH = (False, True)

_ANALYTIC = "Neg Square Exp Expm1 Sin Cos Tan Sinh Cosh Tanh Sigmoid Asinh Atanh Sign"
_ON_POSITIVES = "Log Log1p Sqrt Rsqrt Reciprocal Inv"
_REAL = "Abs Asin Acos Atan Erf Erfc Erfinv BesselI0 BesselI1 BesselI0e BesselI1e"
UNARY = [
    *(op(t, (2, 3), dtype=d) for t in _ANALYTIC.split() for d in (float, C)),
    *(op(t, (2, 3), dtype=d, span=POSITIVE) for t in _ON_POSITIVES.split() for d in (float, C)),
    *(op(t, (2, 3), span=(-0.9, 0.9)) for t in _REAL.split()),
    *(op(t, (5,), span=(0.1, 0.9)) for t in ("Ndtri", "Lgamma", "Digamma")),
    *(op("Acosh", (5,), span=(1.2, 3), dtype=d) for d in (float, C)),
    *(op(t, (5,), dtype=C) for t in ("Conj", "Asin", "Acos", "Atan")),
    *(op(t, (5,), dtype=C, Tout=float) for t in ("Real", "Imag", "Angle", "ComplexAbs")),
    op("InvGrad", (3,), (3,), order=1),
    op("BesselI1", np.zeros(1), order=1),
    op("Cast", (3,), then=[np.float32]),
    op("Cast", (3,), then=[C]),
    op("Cast", (3,), then=[float], dtype=C),
    *(op(t, (2, 3)) for t in ("Identity", "Snapshot", "DeepCopy", "GuaranteeConst")),
    op("DebugGradientIdentity", (2,)),
    op("EnsureShape", (2, 3), then=[(2, None)]),
    op("PlaceholderWithDefault", (2, 3), then=[(None, 3)]),
    *(op(t, (2,), then=["bad"]) for t in ("CheckNumerics", "CheckNumericsV2")),
    case("Print", lambda g, x: g.print(x, [x], first_n=0), (2,)),
    case("IdentityN", lambda g, x, y: g.identity_n([x, g.constant(1), y])[:1], (2,), (3,)),
    *(op(t, (5,), span=(-3, 3)) for t in ("Floor", "Ceil", "Round", "Rint")),
    *(op(t, (2,)) for t in ("ZerosLike", "OnesLike")),
    case("ArgMax", lambda g, x: x * g.cast(g.arg_max(x, 0), float), (4, 3)),
]

_PAIRS = [((2, 3), (2, 3)), ((2, 1, 3), (4, 1)), ((), (2, 3)), ((1, 3), (2, 3)), ((0, 3), (3,))]
_LINEAR = (
    "Add AddV2 Sub Mul Div RealDiv DivNoNan MulNoNan SquaredDifference Pow Xlogy Xlog1py Xdivy"
)
_ORDERED = "Maximum Minimum Atan2 FloorMod Mod TruncateMod FloorDiv Igamma Igammac"
# Some of these operands are sure to have one batch size, and some only seem to.
_ENTANGLED = [
    lambda g, x, y: g.tanh(x) * (x + y) * g.sigmoid(y),
    lambda g, x, y: g.concat_v2([x, y], -2) * g.sum(x, 0, keep_dims=True),
    lambda g, x, y: x * g.mean(x, -2, keep_dims=True) + y * g.mean(y, -1, keep_dims=True),
    lambda g, x, y: g.mat_mul(x[:, :1], x, transpose_a=True) * x * y,
]
BINARY = [
    *(op(t, *pair, span=POSITIVE) for t in ("Sub", "Mul", "RealDiv") for pair in _PAIRS),
    *(
        op(t, (2, 1, 3), (4, 1), span=POSITIVE, dtype=d)
        for t in _LINEAR.split()
        for d in (float, C)
    ),
    *(op(t, (2, 1, 3), (4, 1), span=POSITIVE, order=2 - ("gamma" in t)) for t in _ORDERED.split()),
    *(op(t, (7,), (3, 1), span=(-3, 3)) for t in ("FloorMod", "Mod")),
    *(
        case(f"shared batch {i}", build, *shapes, views=("static", "unknown batch"))
        for i, build in enumerate(_ENTANGLED)
        for shapes in [((1, 2), (3, 2)), ((3, 2), (1, 2))]
    ),
    case("Mul by itself", lambda g, x: x * x, (2, 3)),
    *(op("Pow", np.array([-1.5, 0, 2]), then=[power]) for power in (0.0, 2.0, 3.0, 4.0)),
    op("Xlogy", np.array([0.0, 1]), np.array([2.0, 3])),
    op("Complex", (2, 1), (3,), Tout=C),
    op("Cross", (2, 3), (2, 3)),
    case("Polygamma", lambda g, x: g.polygamma([[1.0], [2.0]], x), (3,), span=POSITIVE),
    case("Zeta", lambda g, q: g.zeta([[2.0], [3.5]], q), (3,), span=POSITIVE),
    case("Betainc", lambda g, x: g.betainc([2.0, 0.5], [1.5, 3.0], x), (2,), span=(0.1, 0.9)),
    case("AddN", lambda g, x, y: g.add_n([x, y, x]), (2, 3), (2, 3)),
    case("AccumulateNV2", lambda g, x, y: g.accumulate_nv2([x, y], (2,)), (2,), (2,)),
    op("ClipByValue", (9,), np.array(-0.41), np.array(0.33)),
    op("ClipByValue", (6,), np.full(6, -0.41), np.full(6, 0.33)),
    case("Select", lambda g, x, y: g.select([True, False], x, y), (2, 3), (2, 3)),
    case("SelectV2", lambda g, x, y: g.select_v2([[[True]], [[False]]], x, y), (3,), (4, 1)),
]

_ZEROS = np.array([[2, 0, 3, 0.5], [0, 1.5, 0, 2], [1, 2, 3, -1]])
_SCANS = [{"exclusive": e, "reverse": r} for e in BOTH for r in BOTH]
REDUCTIONS = [
    *(
        op(t, (2, 3, 4), then=[np.array(axes, np.int64)], keep_dims=keep)
        for t in ("Sum", "Mean", "Max", "Prod")
        for axes, keep in [(1, False), ([-1, 0], False), ([0, 2], True), ([0, 1, 2], False)]
    ),
    *(op(t, (2, 3), then=[np.zeros(0, np.int32)]) for t in ("Sum", "Mean", "Max", "Prod")),
    *(op(t, (), then=[np.zeros(0, np.int32)]) for t in ("Sum", "Mean", "Max", "Prod")),
    *(op(t, (2, 3, 2), then=[-2]) for t in ("Min", "EuclideanNorm")),
    *(op(t, (2, 3), then=[1], dtype=C) for t in ("Sum", "Mean", "Prod", "EuclideanNorm")),
    op("Sum", (0, 3), then=[0]),
    op("Mean", (0, 3), then=[1]),
    op("Prod", _ZEROS, then=[1], order=1),
    *(op(t, (2, 4), then=[-1], **s) for t in ("Cumsum", "Cumprod") for s in _SCANS),
    *(op("Cumprod", _ZEROS, then=[1], order=1, **s) for s in _SCANS),
    op("Cumprod", (2, 3), then=[0], dtype=C),
    *(op("CumulativeLogsumexp", (2, 4), then=[1], reverse=r) for r in BOTH),
]


def _matrices(batch_a, batch_b, turn_a, turn_b):
    return (*batch_a, *((3, 2) if turn_a else (2, 3))), (*batch_b, *((4, 3) if turn_b else (3, 4)))


def einsum(equation, *shapes, **options):
    return case(f"Einsum {equation}", lambda g, *xs: g.einsum(xs, equation), *shapes, **options)


def _sparse_product(a, b):
    def build(g, values, dense):
        places, shape = np.array([[0, 1], [2, 0], [2, 2]]), np.array([3, 3])
        return g.sparse_tensor_dense_mat_mul(places, values, shape, dense, adjoint_a=a, adjoint_b=b)

    return case("SparseTensorDenseMatMul", build, (3,), (2, 3) if b else (3, 2), dtype=C)


_TURNS = list(itertools.product(BOTH, BOTH))
PRODUCTS = [
    *(
        op("MatMul", *_matrices((), (), a, b), transpose_a=a, transpose_b=b, dtype=C)
        for a, b in _TURNS
    ),
    *(
        op("BatchMatMulV2", *_matrices(*batches, a, b), adj_x=a, adj_y=b, dtype=C)
        for a, b in _TURNS
        for batches in [((2, 1), (3,)), ((2, 3), ()), ((), (2,))]
    ),
    op("BatchMatMul", (2, 2, 3), (2, 4, 3), adj_y=True),
    op("BatchMatMulV3", (2, 2, 3), (1, 3, 4), then=[float]),
    op("SparseMatMul", (2, 3), (4, 3), transpose_b=True, dtype=np.float32),
    *(_sparse_product(a, b) for a, b in _TURNS),
    einsum("ij,jk->ik", (2, 3), (3, 4), dtype=C),
    einsum("bthd,bshd->bhts", (2, 3, 2, 4), (2, 5, 2, 4)),
    einsum("ij->ji", (2, 3)),
    einsum("ijk->j", (2, 3, 4)),
    einsum("ii->", (3, 3)),
    einsum("iji->ij", (3, 2, 3)),
    einsum("i->ii", (3,)),
    einsum("iij,kl->k", (2, 2, 3), (4, 2)),
    einsum(",i->i", (), (3,)),
    einsum("...ij,...jk->...ik", (2, 1, 2, 3), (4, 3, 2)),
    einsum("...ij,...jk->...ik", (2, 4, 2, 3), (4, 3, 2)),
    einsum("i...j,j...->...i", (2, 1, 3), (3, 2, 4)),
    einsum("...i,ij->...j", (2, 4, 3), (3, 2)),
    einsum("a...ii,...b->b...", (2, 3, 2, 2), (2, 1, 4)),
    einsum("i...j->...", (2, 3, 4)),
    einsum("...i,...i->", (3,), (3,)),
]

_LENGTHS = {"": [[6], [5], [4]], "2D": [[3, 5], [4, 6]], "3D": [[2, 3, 4]]}
SPECTRAL = [
    *(op(f"{i}FFT{rank}", (2, 3, 4), dtype=C) for i in ("", "I") for rank in _LENGTHS),
    *(op(f"RFFT{r}", (2, 4, 6), then=[n], Tcomplex=C) for r in _LENGTHS for n in _LENGTHS[r]),
    *(
        op(f"IRFFT{r}", (2, 4, 4), then=[n], dtype=C, Treal=float)
        for r in _LENGTHS
        for n in _LENGTHS[r]
    ),
]


def _adjoint(g, x):
    return g.conjugate_transpose(x, [0, 2, 1])


def _cholesky(g, x):
    return g.cholesky(g.batch_mat_mul_v2(x, x, adj_y=True) + np.eye(3))


def _eigh(g, x):
    # Only the lower triangle is read, and a vector's phase is arbitrary, so take projectors.
    x = (x + _adjoint(g, x)) if x.dtype.is_complex else x
    values, vectors = g.self_adjoint_eig_v2(x)
    return values, g.batch_mat_mul_v2(vectors * np.array([1, 2, 4.0]), vectors, adj_y=True)


def _svd(g, x):
    s, u, v = g.svd(x)
    return s, g.batch_mat_mul_v2(u * np.array([1, 2, 4.0]), v, adj_y=True)


_SQUARE = np.random.default_rng(0).uniform(-1, 1, (2, 3, 3)) + 2 * np.eye(3)
_TWISTED = _SQUARE + 0.5j * _SQUARE[::-1, ::-1]
_SQUARES = [(_SQUARE, float), (_TWISTED, C)]
_SIDES = [(2, 3, 3), (2, 5, 3), (2, 3, 4)]
_WHOLE = ("static", "unknown rank")  # TensorFlow rejects partly known bands.
LINALG = [
    *(op("MatrixInverse", a, dtype=d, adjoint=t) for a, d in _SQUARES for t in BOTH),
    *(op(f"{t}MatrixDeterminant", a, dtype=d) for a, d in _SQUARES for t in ("", "Log")),
    *(op("MatrixSolve", _TWISTED, (2, 3, 2), dtype=C, adjoint=t) for t in BOTH),
    *(
        op("MatrixTriangularSolve", _TWISTED, (3, 1, 3, 2), dtype=C, adjoint=t, lower=low)
        for t, low in _TURNS
    ),
    *(case("Cholesky", _cholesky, (2, 3, 3), dtype=d) for d in (float, C)),
    *(case("SelfAdjointEigV2", _eigh, (2, 3, 3), dtype=d) for d in (float, C)),
    op("SelfAdjointEigV2", (3, 3), compute_v=False, pick=[0]),
    *(op("Qr", shape, dtype=d) for shape in _SIDES for d in (float, C)),
    op("Qr", (2, 3), full_matrices=True, views=("static",)),
    *(case("Svd", _svd, shape, dtype=d) for shape in _SIDES for d in (float, C)),
    op("Svd", (4, 2), compute_uv=False, pick=[0]),
    op("Svd", (4, 2), full_matrices=True, pick=[0]),
    op("Diag", (2, 3)),
    op("DiagPart", (3, 3)),
    op("MatrixDiag", (2, 3)),
    op("MatrixDiagPart", (2, 3, 4)),
    op("MatrixSetDiag", (2, 3, 4), (2, 3)),
    op("MatrixBandPart", (2, 3, 4), then=[1, 0]),
    *(
        each
        for v, align in [("V2", {}), ("V3", {"align": "RIGHT_LEFT"})]
        for each in (
            case(
                f"MatrixDiag{v}",
                lambda g, x, pad, v=v, a=align: g.op(f"MatrixDiag{v}", x, [-1, 1], 3, 4, pad, **a),
                (2, 3, 3),
                (),
                views=_WHOLE,
            ),
            case(
                f"MatrixDiagPart{v}",
                lambda g, x, pad, v=v, a=align: g.op(f"MatrixDiagPart{v}", x, [-1, 2], pad, **a),
                (2, 3, 4),
                (),
            ),
            op(f"MatrixSetDiag{v}", (3, 4), (3, 3), then=[[-1, 1]], views=_WHOLE, **align),
        )
    ),
]

CASES = UNARY + BINARY + REDUCTIONS + PRODUCTS + SPECTRAL + LINALG + [op("NextAfter", (2, 3), (3,))]
