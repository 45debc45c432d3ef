"""Newton's method with step-halving, which every maximum likelihood fit uses."""

from collections.abc import Callable, Iterator
from typing import Protocol, TypeVar

from formulasmooth._base import Matrix, progress

MOST_STEPS = 200  # a guard against an endless loop: an ordinary fit takes under 10, and a separated one 40
MOST_HALVINGS = 80  # a row deep in the wrong tail has almost no weight, and can make the step 1e20 too long
DEVIANCE_ROUNDING = 1e-6  # a relative rise in deviance this small may be rounding error


class State(Protocol):
    """A model evaluated at one set of coefficients."""

    @property
    def coefficients(self) -> Matrix: ...
    @property
    def deviance(self) -> float: ...


S = TypeVar("S", bound=State)


def newton_states(
    state: S,
    evaluate: Callable[[Matrix], S | None],
    step: Callable[[S, int], Matrix],
    length: Callable[[S], float],
) -> Iterator[S]:
    """Yield the starting state and each better one after it. The caller stops when it has converged.

    ``evaluate`` gives the state at some coefficients, or None if they are impossible. ``step`` gives the
    full step from a state, given the number of steps so far, and ``length`` gives that step's size. The
    states run out if no fraction of a step helps, or after ``MOST_STEPS``.
    """
    for count in progress(range(MOST_STEPS), None, "Iterating"):
        yield state
        full = step(state, count)
        for halvings in range(MOST_HALVINGS):
            trial = evaluate(state.coefficients + full / 2**halvings)
            if trial is None:
                continue
            # Near the maximum, rounding hides the fall in deviance, but the steps still get shorter.
            level = trial.deviance < state.deviance + DEVIANCE_ROUNDING * abs(state.deviance)
            if trial.deviance < state.deviance or (level and length(trial) < length(state)):
                state = trial
                break
        else:
            return
