"""Tokamak equilibria for rays.py and orbits.py: an analytic one, and readers of NetCDF and G-EQDSK files."""

import io
import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass

import freeqdsk
import netCDF4
import numpy as np
import typer

import hotloop

CHARGE, ELECTRON_MASS, ION_MASS, EPSILON_0 = 1.602176634e-19, 9.1093837015e-31, 3.34449469e-27, 8.8541878138e-12
LIGHT = (4e-7 * math.pi * EPSILON_0) ** -0.5


@dataclass
class Equilibrium:
    """Each function is a table or plain Python. Units are SI, but for the temperature in eV."""

    flux: Callable  # psi(R, z), in Wb/rad
    current: Callable  # R * B_phi, of psi
    density: Callable  # of psi
    temperature: Callable  # of psi
    axis: float  # psi at the magnetic axis
    edge: float  # psi at the plasma's edge
    box: tuple  # the least and greatest R, then z

    def plasma(self, position):
        """Return the magnetic field, and the electrons' density and temperature."""
        x, y, z = position
        r = np.sqrt(x * x + y * y)
        psi, (psi_r, psi_z) = hotloop.value_and_grad(self.flux, (0, 1))(r, z)
        b_r, b_phi, b_z = psi_z / r, self.current(psi) / r, -psi_r / r
        field = np.array([(x * b_r - y * b_phi) / r, (y * b_r + x * b_phi) / r, b_z])
        return field, self.density(psi), self.temperature(psi)

    def contains(self, position):
        x, y, z = position
        return self.box[0] ** 2 <= x * x + y * y <= self.box[1] ** 2 and self.box[2] <= z <= self.box[3]

    def require_inside(self, start):
        if not self.contains(start):
            problem = "R must be from {:.3g} to {:.3g}, and z from {:.3g} to {:.3g}".format(*self.box)
            raise typer.BadParameter(problem, param_hint="--start")

    def draw(self, axes):
        r, z = np.meshgrid(np.linspace(*self.box[:2], 100), np.linspace(*self.box[2:], 200))
        level = (self.flux(r, z) - self.axis) / (self.edge - self.axis)
        axes.contour(r, z, level, np.linspace(0.2, 1, 5) ** 2, colors="0.8", linewidths=[0.7] * 4 + [2])
        axes.set(xlabel="R (m)", ylabel="z (m)", aspect="equal")


def peaked(peak, axis, edge):
    """Return a profile that falls smoothly to zero at the edge."""
    return lambda psi: peak * np.maximum((edge - psi) / (edge - axis), 0.0) ** 2


def solovev(density, temperature):
    """Solov'ev's exact equilibrium, with its axis at R = 1.7 m and an elongation of 1.6."""

    def flux(r, z):
        return 0.1 * ((r * r - 1.7**2) ** 2 / 4 + (r * z / 1.6) ** 2)

    edge = flux(2.2, 0.0)
    profiles = peaked(density, 0.0, edge), peaked(temperature, 0.0, edge)
    return Equilibrium(flux, lambda psi: -2.5, *profiles, 0.0, edge, (0.8, 2.55, -1.3, 1.3))


def variable(file, name, ndim=0, like=None):
    if name not in file.variables:
        raise ValueError(f"it has no variable {name}")
    if file[name].ndim != ndim:
        raise ValueError(f"{name} has {file[name].ndim} dimensions, not {ndim}")
    if like and file[name].shape != file[like].shape:
        raise ValueError(f"{name} has the shape {file[name].shape}, but {like} has {file[like].shape}")
    values = np.ma.filled(file[name][...].astype(float), np.nan)
    if not np.isfinite(values).all():
        raise ValueError(f"{name} has missing or infinite values")
    return values if ndim else float(values)


def recentring(cells):
    """The file's powers count from the grid's corner, and cancel badly. This makes them count from each cell's."""
    return np.longdouble(
        [[[math.comb(b, a) * i ** abs(b - a) for b in range(4)] for a in range(4)] for i in range(cells)]
    )


def ends(file, first, step, cells):
    if variable(file, step) <= 0:
        raise ValueError(f"{step} is not positive")
    return variable(file, first), variable(file, first) + cells * variable(file, step)


def profile(file, name, scale=1.0):
    powers = np.array([variable(file, f"{name}_c{a}", 1, f"{name}_c0") for a in range(4)])
    cells = powers.shape[1]
    coefficients = scale * np.einsum("iab,bi->ia", recentring(cells), powers)
    return hotloop.Table(coefficients, ends(file, "psimin", "dpsi", cells), kind="coefficients")


def read_netcdf(path):
    """Read the cubic splines that graph_framework keeps in its efit.nc."""
    with netCDF4.Dataset(path.resolve()) as file:
        powers = np.array([[variable(file, f"psi_c{a}{b}", 2, "psi_c00") for b in range(4)] for a in range(4)])
        rows, columns = powers.shape[2:]
        r, z = ends(file, "rmin", "dr", rows), ends(file, "zmin", "dz", columns)
        coefficients = np.einsum("iac,jbd,cdij->ijab", recentring(rows), recentring(columns), powers)
        return Equilibrium(
            hotloop.Table(coefficients, r, z, kind="coefficients"),
            profile(file, "fpol"),
            *(profile(file, name, variable(file, f"{name}_scale")) for name in ("ne", "te")),
            variable(file, "psimin"),
            variable(file, "psibry"),
            (*r, *z),
        )


def parse_geqdsk(path):
    """Give FreeQDSK's complaints a line number, and refuse what it would misread."""
    lines = [line.rstrip() for line in path.read_text("latin-1").split("\n")]
    text = io.StringIO("\n".join(lines))
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("error", "Additional elements")
            data = freeqdsk.geqdsk.read(text)
    except EOFError:
        raise ValueError("it ends too early") from None
    except (ValueError, TypeError, UserWarning) as error:
        number = text.getvalue().count("\n", 0, text.tell() - 1)
        raise ValueError(f"unexpected line {number + 1}: {lines[number][:80]!r}") from error
    for number, line in enumerate(lines[1 : text.getvalue().count("\n", 0, text.tell())], 2):
        if "." in line and len(line) not in range(16, 81, 16):
            raise ValueError(f"line {number} is not in the standard columns, five of 16 characters")
    return data


def read_geqdsk(path, density, temperature):
    """The format holds no density or temperature, so those are peaked profiles."""
    data = parse_geqdsk(path)
    if data.sibdry == data.simagx:
        raise ValueError("the flux is the same at the axis and at the edge")
    # Codes differ in the sign of psi. With `plasma`'s formulas it rises outwards for a positive current.
    sign = -1 if (data.sibdry - data.simagx) * data.cpasma < 0 else 1
    axis, edge = sign * data.simagx, sign * data.sibdry
    r, z = (data.rleft, data.rleft + data.rdim), (data.zmid - data.zdim / 2, data.zmid + data.zdim / 2)
    rising = data.fpol if axis < edge else data.fpol[::-1]
    return Equilibrium(
        hotloop.Table(sign * data.psi, r, z, kind="cubic"),
        hotloop.Table(rising, (min(axis, edge), max(axis, edge)), kind="cubic", outside="clamp"),
        peaked(density, axis, edge),
        peaked(temperature, axis, edge),
        axis,
        edge,
        (*r, *z),
    )


def load(path, density=1.3e19, temperature=2000.0):
    if path is None:
        return solovev(density, temperature)
    is_netcdf = path.suffix.lower() in (".nc", ".nc4", ".cdf")
    try:
        return read_netcdf(path) if is_netcdf else read_geqdsk(path, density, temperature)
    except (OSError, ValueError, RuntimeError) as error:
        problem = f"cannot read {path} as {'NetCDF' if is_netcdf else 'G-EQDSK'}: {getattr(error, 'strerror', error)}"
        raise typer.BadParameter(problem, param_hint="--equilibrium") from error
