"""The state of a density estimate."""

@dataclass(frozen=True, eq=False, kw_only=True)
class DensityState(FitState):
    """A kernel density estimate of one or two variables."""

    names: tuple[str, ...]
    x: Matrix  # a column per variable
    bounds: Matrix  # the two limits of each variable
    kernel: Kernel
    bandwidths: Vector
    density: Callable[[Matrix], Vector]  # the estimate at points with a column per variable
    remarks: tuple[str, ...] = ()  # on the choice of bandwidths
