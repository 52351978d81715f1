"""Lucas-Kanade image alignment, in the inverse compositional form (Baker and Matthews, 2004).

The Jacobian is taken once, on the fixed image. `solve_gauss_newton_step` serves both warp models: the homography that
verifies a copy, and the affine warp with gain and bias that registers a batch of small images.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..utils.arrays import Floats

_MIN_GAIN = 0.2
_MAX_AFFINE_STEP = 0.2  # per parameter, in normalized coordinates


def solve_gauss_newton_step(
    jacobian: Floats, weights: Floats, residuals: Floats, damping: NDArray[Any], *, relative_damping: bool = False
) -> NDArray[Any]:
    """Solve the damped, weighted normal equations of one iteration. Leading axes are batch axes.

    Args:
        jacobian: (..., p, m) derivatives of m pixels by p parameters.
        weights: (..., m) weight of each pixel.
        residuals: (..., m) values to explain.
        damping: (p,) positive terms added to the Hessian's diagonal. The system is solved in their dtype.
        relative_damping: Scale `damping` by the Hessian's trace over the first two parameters (the translation), which
            makes it independent of contrast and image size.

    Returns:
        The (..., p) parameter update.
    """
    weighted = jacobian * weights[..., None, :]
    hessian = (weighted @ jacobian.mT).astype(damping.dtype, copy=False)
    diagonal = np.diag(damping)
    if relative_damping:
        diagonal = (hessian[..., :1, :1] + hessian[..., 1:2, 1:2] + 1e-3) * diagonal
    return np.linalg.solve(hessian + diagonal, weighted @ residuals[..., None])[..., 0]


def compute_homography_jacobian(gradients: Floats, radius: float) -> Floats:
    """Differentiate an image by the parameters of `build_homography_update`.

    Args:
        gradients: (2, height, width) horizontal and vertical derivatives, per pixel.
        radius: Pixels per unit of the normalized coordinates, whose origin is the image center.

    Returns:
        The (8, height * width) Jacobian.
    """
    height, width = gradients.shape[1:]
    x = (np.arange(0.5, width, dtype=np.float32) - width / 2) / radius
    y = (np.arange(0.5, height, dtype=np.float32)[:, None] - height / 2) / radius
    gradient_x, gradient_y = gradients * radius
    xx, xy, yx, yy = gradient_x * x, gradient_x * y, gradient_y * x, gradient_y * y
    radial = xx + yy
    return np.array([gradient_x, gradient_y, radial, yx - xy, xx - yy, xy + yx, radial * x, radial * y]).reshape(8, -1)


def build_homography_update(step: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the (3, 3) homography, in normalized coordinates, of a parameter update.

    Args:
        step: (8,) translation in x and y, scale, rotation, anisotropy, shear, and perspective in x and y.
    """
    x, y, scale, rotation, anisotropy, shear, perspective_x, perspective_y = step.tolist()
    return np.array(
        [
            [1 + scale + anisotropy, shear - rotation, x],
            [shear + rotation, 1 + scale - anisotropy, y],
            [-perspective_x, -perspective_y, 1],
        ]
    )


def refine_affine_warps(fixed: Floats, moving: Floats, warps: Floats, iterations: int) -> Floats:
    """Improve the affine warps of a batch of image pairs, allowing for a change of gain and bias.

    Args:
        fixed: (n, side, side) grayscale images.
        moving: (n, side, side) grayscale images to warp onto them.
        warps: (n, 2, 3) initial maps from `fixed` to `moving`, in coordinates from -1 to 1.
        iterations: Number of Gauss-Newton steps.

    Returns:
        The refined (n, 2, 3) warps.
    """
    count, side = fixed.shape[:2]
    grid = build_pixel_grid(side)
    gradient_y, gradient_x = (slope.reshape(count, 1, -1) * side / 2 for slope in np.gradient(fixed, axis=(1, 2)))
    intensities = fixed.reshape(count, 1, -1)
    jacobian = np.concatenate([gradient_x * grid, gradient_y * grid, intensities, np.ones_like(intensities)], axis=1)
    damping = np.ones(8, np.float32)
    for _ in range(iterations):
        warped, mask = sample_bilinear(moving, warps @ grid)
        solution = solve_gauss_newton_step(jacobian, mask, warped, damping)
        step = (solution[:, :6] / np.maximum(solution[:, 6:7], _MIN_GAIN)).clip(-_MAX_AFFINE_STEP, _MAX_AFFINE_STEP)
        warps = warps - warps[:, :, :2] @ step.reshape(-1, 2, 3)
    return warps


def build_pixel_grid(side: int) -> Floats:
    """Return the (3, side * side) homogeneous coordinates, from -1 to 1, of a square image's pixel centers."""
    centers = (np.arange(side, dtype=np.float32) + 0.5) * 2 / side - 1
    return np.stack([np.tile(centers, side), np.repeat(centers, side), np.ones(side * side, np.float32)])


def sample_bilinear(images: Floats, points: Floats) -> tuple[Floats, Floats]:
    """Interpolate each image at its points.

    Args:
        images: (n, side, side) grayscale images.
        points: (n, 2, m) x and y coordinates, from -1 to 1.

    Returns:
        The (n, m) values, and an (n, m) mask that is 1 where the point lies inside the image.
    """
    count, side = images.shape[:2]
    coordinates = ((points + 1) * (side / 2) - 0.5).clip(0, side - 1.001)
    floored = coordinates.astype(np.intp)
    x, y = (coordinates - floored.astype(np.float32)).transpose(1, 0, 2)
    indices = floored[:, 1] * side + floored[:, 0] + np.arange(count)[:, None] * side * side
    top, bottom = (images.take(left) * (1 - x) + images.take(left + 1) * x for left in (indices, indices + side))
    return top + (bottom - top) * y, (np.abs(points).max(axis=1) < 1 - 1 / side).astype(np.float32)
