"""Status codes, by which a kernel reports a run-time failure, since it cannot raise."""

import enum
import os
import warnings

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike


class Status(enum.IntEnum):
    """The `status` field of every result. After a failure, results are NaN or -1.

    `NOT_MIXED` alone keeps its draws, for diagnosis.
    """

    OK = 0
    NOT_FINITE = 1
    NO_SCORE = 2
    BAD_LABEL = 3
    EMPTY = 4
    TOO_THIN = 5
    TOO_RARE = 6
    POOL_EXHAUSTED = 7
    BAD_HORIZON = 8
    BAD_REWARD = 9
    BAD_KERNEL = 10
    OUTSIDE = 11
    UNBOUNDED = 12
    NOT_MIXED = 13
    BOX_TOO_SMALL = 14

    @property
    def message(self) -> str:
        """The cause, and how to fix it."""
        return _MESSAGES[self]


_MESSAGES = {
    Status.OK: "Success.",
    Status.NOT_FINITE: (
        "The data or a setting holds NaN or infinity. Remove or impute it. In a nested search, a "
        "move's code may be out of range, or problem.draw may have returned an illegal action: "
        "check_problem or solve reports the state."
    ),
    Status.NO_SCORE: (
        "No playout got a score: each was unfinished, or the scorer gave NaN or minus infinity."
    ),
    Status.BAD_LABEL: (
        "A label is not +1 or -1, or with more classes 1, 2, 3 and so on. Map the classes to "
        "those; 0 means unknown. Labels of only 0 and 1 need mask, which says which rows are "
        "labelled."
    ),
    Status.EMPTY: (
        "The version space is empty: no hypothesis fits every label. "
        "Allow for label noise, such as noise=0.3."
    ),
    Status.TOO_THIN: (
        "The body is too thin to sample at this precision, or within max_bounces. Enable "
        "jax_enable_x64. For a version space: stop labelling, raise noise, or standardise X."
    ),
    Status.TOO_RARE: "Too few proposals fell in the body. Raise max_proposals, or use billiard.",
    Status.POOL_EXHAUSTED: (
        "There are more labels to ask than unlabelled rows in the pool, or than candidates in a "
        "continuous space. Ask for fewer."
    ),
    Status.BAD_HORIZON: (
        "A traced horizon must be between 1 and the number of free slots in the labelled set. "
        "Give the set a larger capacity, or make the horizon static."
    ),
    Status.BAD_REWARD: "The reward learner returned NaN. Check it, or lower its learning rate.",
    Status.BAD_KERNEL: (
        "The kernel gives NaN or only zeros, or is not symmetric and positive semi-definite. "
        "Check it, and keep rounding from making a squared distance negative."
    ),
    Status.OUTSIDE: "The start is outside the body, or in a corner. Give a point well inside.",
    Status.UNBOUNDED: (
        "The body is unbounded, or too long for its width at this precision. Add bounds, or "
        "enable jax_enable_x64."
    ),
    Status.NOT_MIXED: (
        "The rays have not mixed: they disagree by more than an R-hat of 1.05. Take more draws. "
        "If the body has narrow necks, sample its parts one by one."
    ),
    Status.BOX_TOO_SMALL: (
        "The body extends outside box, so the draws would cover only part of it. Enlarge box, or "
        "add its limits to the body's constraints."
    ),
}


def get_first_failure(*checks: jax.Array | tuple[ArrayLike, Status]) -> jax.Array:
    """Return the first status that is not `OK`. A check is a status or `(failed, status)`."""
    first = jnp.int32(Status.OK)
    for check in reversed(checks):
        failed, status = check if isinstance(check, tuple) else (check != Status.OK, check)
        first = jnp.where(failed, jnp.asarray(status, jnp.int32), first)
    return first


def mask_invalid[T](valid: jax.Array, result: T) -> T:
    """Return `result` if `valid`, and otherwise with NaN for its floats and -1 for its integers."""

    def mask_array(array: jax.Array) -> jax.Array:
        return jnp.where(valid, array, jnp.nan if jnp.issubdtype(array.dtype, jnp.floating) else -1)

    return jax.tree.map(mask_array, result)


def check(status: ArrayLike) -> None:
    """Raise a `ValueError` with the cause and the fix, unless every status is `OK`."""
    codes = np.ravel(np.asarray(status))
    failures = codes[codes != Status.OK]
    if failures.size:
        suffix = f" ({failures.size} of {codes.size} failed)" if codes.size > 1 else ""
        raise ValueError(Status(int(failures[0])).message + suffix)


def report_failure(status: ArrayLike) -> None:
    """Outside `jit`, raise if `status` means an invalid argument, and warn of other failures."""
    if (
        isinstance(status, jax.core.Tracer)
        or (code := Status(int(np.asarray(status)))) == Status.OK
    ):
        return
    if code in (Status.OUTSIDE, Status.UNBOUNDED, Status.BOX_TOO_SMALL):
        raise ValueError(code.message)
    warnings.warn(code.message, skip_file_prefixes=(os.path.dirname(__file__) + os.sep,))
