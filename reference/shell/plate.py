"""The shell's operators along a radius, for one wavenumber at a time."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .parameters import FIRST_ROW, Shell


def fourier_basis(angles: int) -> np.ndarray:
    """Orthonormal columns: 1, cos t, sin t, cos 2t... Column j has wavenumber (j + 1) // 2."""
    columns = np.arange(angles)
    phases = 2 * np.pi / angles * np.outer(columns, (columns + 1) // 2)
    basis = np.where((columns > 0) & (columns % 2 == 0), np.sin(phases), np.cos(phases))
    return basis / np.linalg.norm(basis, axis=0)


@dataclass(frozen=True)
class Radial:
    """Vectors on the shell have one entry for each physical row; on the grid, four more."""

    shell: Shell
    wavenumber: int = 0

    @property
    def count(self) -> int:
        return self.shell.rows - 4

    @property
    def spacing(self) -> float:
        return self.shell.radius / (self.count - 0.5)

    @property
    def grid_radii(self) -> np.ndarray:
        return (np.arange(self.shell.rows) - FIRST_ROW + 0.5) * self.spacing

    @property
    def radii(self) -> np.ndarray:
        return self.grid_radii[FIRST_ROW:-1]

    @cached_property
    def weights(self) -> np.ndarray:
        """The rim's, a half cell at its inner edge, makes the curvature's coupling symmetric."""
        rim = (self.shell.radius - self.spacing / 2) / 2
        return np.append(self.radii[:-1], rim) * self.spacing

    @cached_property
    def mass(self) -> np.ndarray:
        return np.diag(self.weights)

    @cached_property
    def select(self) -> np.ndarray:
        """From the grid to the shell."""
        return self._stencil(0, 1, 0)

    @cached_property
    def extend(self) -> np.ndarray:
        """From the shell to the grid. The ghost past the rim leaves no bending moment there."""
        extend = self._through_pole(self.count)
        moment = (self._second + self.shell.poisson * self._hoop)[-1]
        extend[-1] = -(moment @ extend) / moment[-1]
        return extend

    @cached_property
    def bending(self) -> np.ndarray:
        """The bending energy's matrix. No shear at the rim is its natural condition."""
        h, nu, radii = self.spacing, self.shell.poisson, self.radii
        along, around = self._second @ self.extend, self._hoop @ self.extend
        twist = self.wavenumber * np.diff(np.diag(1 / radii), axis=0) / h
        between = np.diag((radii[:-1] + h / 2) * h)
        return (
            along.T @ self.mass @ (along + nu * around)
            + around.T @ self.mass @ (around + nu * along)
            + 2 * (1 - nu) * twist.T @ between @ twist
        )

    @cached_property
    def laplacian(self) -> np.ndarray:
        """With the wavenumber as the second difference in angle sees it."""
        half_step = np.pi / self.shell.angles
        return self._second + self._around(np.sin(self.wavenumber * half_step) / np.sin(half_step))

    @cached_property
    def airy(self) -> np.ndarray:
        """The inverse of the biharmonic on the grid, with no value and no slope at the rim."""
        clamped = self._through_pole(self.count - 1)
        clamped[-1] = clamped[-3]
        bent = self.laplacian @ clamped
        return clamped @ np.linalg.solve(bent.T @ self.mass @ bent, (self.mass @ self.select)[:-1])

    def motion(self) -> tuple[np.ndarray, np.ndarray]:
        """Stiffness and damping, with the mount's, for a unit mass an area."""
        shell, h = self.shell, self.spacing
        covered = np.clip((shell.mount_radius - self.radii) / h + 0.5, 0, 1)
        mount, bending = np.diag(self.weights * covered), shell.bending_stiffness * self.bending
        area_density = shell.density * shell.thickness
        stiffness = (bending + shell.mount_stiffness * mount) / area_density
        damping = (shell.viscosity * bending + shell.mount_damping * mount) / area_density
        return stiffness, damping + 2 * shell.loss * self.mass

    @property
    def _second(self) -> np.ndarray:
        return self._stencil(1, -2, 1) / self.spacing**2

    @property
    def _hoop(self) -> np.ndarray:
        return self._around(self.wavenumber)

    def _around(self, wavenumber: float) -> np.ndarray:
        """The curvature around a ring."""
        slope, radii = self._stencil(-1, 0, 1) / (2 * self.spacing), self.radii[:, None]
        return slope / radii - wavenumber**2 * self.select / radii**2

    def _stencil(self, *weights: float) -> np.ndarray:
        shape = self.count, self.shell.rows
        shifts = (x * np.eye(*shape, FIRST_ROW - 1 + k) for k, x in enumerate(weights))
        return sum(shifts, np.zeros(shape))

    def _through_pole(self, unknowns: int) -> np.ndarray:
        extend = np.eye(self.shell.rows, unknowns, -FIRST_ROW)
        extend[FIRST_ROW - 1] = (-1) ** self.wavenumber * extend[FIRST_ROW]
        return extend
