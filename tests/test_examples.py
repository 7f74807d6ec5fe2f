"""The applications in examples/ give the physics that theory does, and name what is wrong with their input.

Some tests need the three data files of ORNL's graph_framework. They are skipped unless TOKAMAK_DATA names their
folder, or it is ../shared/data.
"""

import importlib
import os
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import scipy.special
import typer
from numpy.testing import assert_allclose
from typer.testing import CliRunner

import hotloop

ROOT = Path(__file__).parent.parent
DATA = Path(os.environ.get("TOKAMAK_DATA", ROOT.parent / "shared/data"))
needs_data = pytest.mark.skipif(not (DATA / "efit.nc").exists(), reason="graph_framework's data files are not here")
netCDF4, freeqdsk, _ = map(pytest.importorskip, ("netCDF4", "freeqdsk", "matplotlib"))
sys.path.append(str(ROOT / "examples"))
orbits, rays, tokamak, two_stream, waves = map(importlib.import_module, "orbits rays tokamak two_stream waves".split())

Q, ME, MI, C = tokamak.CHARGE, tokamak.ELECTRON_MASS, tokamak.ION_MASS, tokamak.LIGHT
W = 354112.825


@dataclass
class Slab:
    field: tuple

    def plasma(self, position):
        return np.array(self.field), 1e19 * (1 + 0.1 * position[0]), 1000.0

    def contains(self, position):
        return True


def follow(medium, relation, w, start, guess, dt, steps):
    """Return the times, and one ray at each."""
    beam = np.array([[*start, *guess]], float)
    assert rays.launch(beam, float(w), relation, medium).all()
    times, paths, _ = rays.trace(beam, float(w), relation, medium, dt, steps, 1)
    return times, paths[:, 0]


def run(module, *options):
    app = typer.Typer(rich_markup_mode=None)
    app.command()(module.main)
    return CliRunner().invoke(app, list(map(str, options)), catch_exceptions=False)


def test_o_mode_follows_a_parabola():
    t, ray = follow(Slab((0.0, 0.0, 1.0)), waves.o_mode, 1000, (0, 0, 0), (1000, 0, 0), 0.1, 1000)
    assert ray[0, 3] == pytest.approx(803.6710615, abs=1e-6)
    exact = 1e19 * Q**2 / (tokamak.EPSILON_0 * ME * C**2)
    assert_allclose(ray[:, 0], ray[0, 3] * t / 1000 - exact * t**2 / (40 * 1000**2), rtol=0, atol=1e-9)
    assert ray[:, 0].max() == pytest.approx(18.239587, abs=1e-5)


@pytest.mark.parametrize("strength", [1.0, 0.0])
def test_bohm_gross_follows_a_parabola(strength):
    _, ray = follow(Slab((strength, 0.0, 0.0)), waves.bohm_gross, 600, (-1, 0, 0), (1000, 0, 0), 0.1, 20)
    assert ray[0, 3] == pytest.approx(2652.2612038, abs=1e-6)
    assert ray[-1, 0] == pytest.approx(-0.948674027597, abs=1e-11)


@pytest.mark.parametrize(("guess", "solved", "turn"), [(1000, 925.0895771, 24.160596), (500, 785.8644090, 5.943538)])
def test_cold_plasma_rays_turn_at_their_cut_offs(guess, solved, turn):
    _, ray = follow(Slab((0.0, 0.0, 1.0)), waves.cold_plasma, 1100, (0, 0, 0), (guess, 0, 0), 0.05, 1400)
    assert ray[0, 3] == pytest.approx(solved, abs=1e-6)
    assert ray[:, 0].max() == pytest.approx(turn, abs=1e-5)


@hotloop.jit
def damping_at(k, w, fields, density, temperature):
    return np.array([waves.damping(k, w, field, density, temperature) for field in fields])


def test_landau_damping_has_the_textbook_rate():
    debye, plasma = 0.15, np.sqrt(W)
    k = np.array([debye * plasma / np.sqrt(100 / waves.REST_ENERGY), 0, 0])
    # The frequency with its next thermal term, and the damping that goes with it.
    ratio = np.sqrt(1 + 3 * debye**2 + 6 * debye**4)
    rate = 2 * plasma * np.sqrt(np.pi / 8) / debye**3 * np.exp(-(ratio**2) / (2 * debye**2))
    assert damping_at(k, plasma * ratio, np.zeros((1, 3)), 1e19, 100.0)[0] == pytest.approx(rate, rel=0.08)


@pytest.mark.parametrize("along", [0.0, 0.05])
@pytest.mark.parametrize(("harmonic", "X"), [(1, 0.3), (2, 0.02)])
def test_cyclotron_layers_have_their_known_optical_depth(harmonic, X, along):
    """The O-mode at the fundamental, and the X-mode at the second harmonic, across a field that falls by e in 1 m."""
    w, temperature, x = 1000.0, 500.0, np.linspace(-0.03, 0.03, 2001)
    fields = np.outer(np.exp(-x) * w * ME * C / Q / harmonic, [0, 0, 1])
    index = np.sqrt(1 - X if harmonic == 1 else 1 - X * (1 - X) / (0.75 - X))
    k = w * np.array([np.sqrt(index**2 - along**2), 0, along])
    depth = np.trapezoid(damping_at(k, w, fields, X * w**2 / W * 1e19, temperature), x) / index
    assert depth == pytest.approx(np.pi / 2 * w * X * temperature / waves.REST_ENERGY * index * harmonic**2, rel=0.05)


@pytest.fixture(scope="module")
def efit():
    return tokamak.load(DATA / "efit.nc")


def arrays_in(name):
    with netCDF4.Dataset(DATA / name) as file:
        return {key: np.asarray(value[...]) for key, value in file.variables.items()}


@needs_data
def test_the_field_and_profiles_agree_with_the_gold_file(efit):
    gold = arrays_in("efit_gold.nc")
    r, z = np.meshgrid(gold["r_grid"], gold["z_grid"], indexing="ij")
    field, ne, te = hotloop.vmap(efit.plasma)(np.column_stack([r.ravel(), 0 * r.ravel(), z.ravel()]))
    with netCDF4.Dataset(DATA / "efit.nc") as file:
        pressure = tokamak.profile(file, "pressure", tokamak.variable(file, "pres_scale"))(efit.flux(r, z))
    for name, got in zip(("bx", "by", "bz", "ne", "te", "pressure"), (*field.T, ne, te, pressure), strict=True):
        want = gold[f"{name}_grid"].ravel()
        assert abs(got.ravel() - want).max() < (1e-6 if name in ("bx", "bz") else 3e-8) * abs(want).max()


@needs_data
def test_erfi_agrees_with_the_reference_file():
    data = arrays_in("test_erfi.nc")
    got = hotloop.jit(lambda z: scipy.special.erfi(z))(data["x"] + 1j * data["y"])
    # The file itself is up to 2.2e-14 from the true values.
    assert_allclose(got, data["re"] + 1j * data["img"], rtol=2.5e-14)


@needs_data
@pytest.mark.parametrize(
    ("relation", "w", "x", "guess", "steps", "solved", "end", "largest"),
    [
        (waves.o_mode, 700, 2.5, (-700, -100, 0), 2000, -699.9679306,
         (1.664963027, 0.002261119, -0.027035698, -182.088318, -150.400771, -49.798949), 2e-5),
        (waves.cold_plasma, 1500, 2.1, (-1500, -200, 100), 1000, -1351.1092618,
         (1.210098646, -0.112012011, 0.060124888, -1377.050744, -219.613316, 85.45553), 1e-9),
    ],
)  # fmt: skip
def test_reference_rays(efit, relation, w, x, guess, steps, solved, end, largest):
    _, ray = follow(efit, relation, w, (x, 0, 0), guess, 0.001, steps)
    assert ray[0, 3] == pytest.approx(solved, abs=1e-6)
    assert_allclose(ray[-1, :3], end[:3], rtol=0, atol=1e-8)
    assert_allclose(ray[-1, 3:], end[3:], rtol=0, atol=1e-5)
    assert abs(hotloop.vmap(lambda at: rays.dispersion(at[:3], at[3:], w, relation, efit))(ray)).max() < largest
    assert np.ptp(ray[:, 0] * ray[:, 4] - ray[:, 1] * ray[:, 3]) < 1e-8


@needs_data
def test_reflection_in_the_tokamak(efit):
    _, ray = follow(efit, waves.o_mode, 590, (2.5, 0, 0), (-600, 0, 0), 0.001, 1000)
    r = np.hypot(ray[:, 0], ray[:, 1])
    assert waves.plasma_ratio(590, efit.density(efit.flux(r, ray[:, 2]))).max() == pytest.approx(0.9998, abs=1e-4)
    assert r.min() == pytest.approx(2.11930, abs=1e-4)
    assert ray[-1, 3] == pytest.approx(589.51, abs=0.05)


def write_geqdsk(path, sign=1, count=33):
    """Write the analytic equilibrium, with either sign of psi."""
    exact = tokamak.load(None)
    r0, r1, z0, z1 = exact.box
    psi = sign * exact.flux(np.linspace(r0, r1, count)[:, None], np.linspace(z0, z1, count + 4))
    data = {
        "nx": count, "ny": count + 4, "rdim": r1 - r0, "zdim": z1 - z0, "rcentr": 1.7, "rleft": r0, "zmid": 0.0,
        "rmagx": 1.7, "zmagx": 0.0, "simagx": 0.0, "sibdry": sign * exact.edge, "bcentr": -2.5 / 1.7, "cpasma": 1e6,
        "fpol": np.linspace(-2.5, -2.4, count), "pres": np.zeros(count), "qpsi": np.ones(count), "psi": psi,
    }  # fmt: skip
    with path.open("w") as file:
        freeqdsk.geqdsk.write(data, file)
    return path


def write_netcdf(path, **changes):
    """Write psi = R + z * z on a grid of unit cells, with profiles that are s**3."""
    values = {"rmin": 1, "dr": 1, "zmin": 0, "dz": 1, "psimin": 0, "dpsi": 2, "psibry": 9, "ne_scale": 5, "te_scale": 7}
    values |= {f"psi_c{a}{b}": np.full((2, 3), (a, b) in ((0, 0), (1, 0), (0, 2))) for a in range(4) for b in range(4)}
    values |= {f"{name}_c{a}": np.full(6, a == 3) for name in ("fpol", "ne", "te") for a in range(4)}
    with netCDF4.Dataset(path, "w") as file:
        for name, value in (values | changes).items():
            if value is not None:
                axes = [file.createDimension(f"{name}{k}", n) for k, n in enumerate(np.shape(value))]
                file.createVariable(name, "f8", axes)[...] = value
    return path


@pytest.mark.parametrize("sign", [1, -1])
def test_geqdsk_gives_the_equilibrium_that_was_written(tmp_path, sign):
    path = write_geqdsk(tmp_path / "g", sign)
    path.write_bytes(path.read_bytes().replace(b"\n", b"  \r\n"))
    exact, read, point = tokamak.load(None), tokamak.load(path), np.array([1.9, 0, 0.3])
    (field, *profiles), (want, *wanted) = read.plasma(point), exact.plasma(point)
    want[1] += 0.1 * exact.flux(1.9, 0.3) / exact.edge / 1.9
    assert_allclose([*field, *profiles], [*want, *wanted], rtol=1e-4)


def test_netcdf_gives_the_equilibrium_that_was_written(tmp_path):
    field, ne, te = tokamak.load(write_netcdf(tmp_path / "a.nc")).plasma(np.array([0, 2.5, 1.5]))
    cube = (4.75 / 2) ** 3
    assert_allclose([*field, ne, te], [-cube / 2.5, 3 / 2.5, -1 / 2.5, 5 * cube, 7 * cube], rtol=1e-13)


def edited(path, change):
    path.write_text("".join(change(write_geqdsk(path).read_text().splitlines(keepends=True))))


@pytest.mark.parametrize(
    ("name", "make", "words"),
    [
        ("absent.nc", lambda path: None, "No such file"),
        ("absent", lambda path: None, "No such file"),
        ("folder", Path.mkdir, "directory"),
        ("text.nc", lambda path: path.write_text("no"), "as NetCDF: NetCDF: Unknown file format"),
        ("a.nc", lambda path: write_netcdf(path, psi_c21=None), "no variable psi_c21"),
        ("a.nc", lambda path: write_netcdf(path, dr=[1, 2]), "dr has 1 dimensions"),
        ("a.nc", lambda path: write_netcdf(path, dz=0), "dz is not positive"),
        ("a.nc", lambda path: write_netcdf(path, te_c1=np.ones(5)), "te_c1 has the shape"),
        ("a.nc", lambda path: write_netcdf(path, ne_c0=np.ma.masked_all(6)), "ne_c0 has missing"),
        ("empty", Path.touch, "ends too early"),
        ("short", lambda path: edited(path, lambda lines: lines[:50]), "ends too early"),
        ("titled", lambda path: edited(path, lambda lines: ["My shot\n", *lines]), "line 1:"),
        ("word", lambda path: edited(path, lambda lines: [*lines[:40], "oops\n", *lines[41:]]), "line 41:"),
        (
            "wide",
            lambda path: edited(path, lambda lines: [lines[0], lines[1][:-1] + "0\n", *lines[2:]]),
            "line 2 is not",
        ),
        ("extra", lambda path: edited(path, lambda lines: [*lines[:8], *lines[7:]]), "line 12:"),
    ],
)
def test_a_bad_file_gets_a_message_with_its_cause(tmp_path, name, make, words):
    make(tmp_path / name)
    result = run(rays, "--equilibrium", tmp_path / name)
    assert result.exit_code == 2
    assert name in result.output
    assert words in result.output


def test_the_ray_tracer_runs_out_of_the_box_and_with_ones_own_relation(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "20 of 20 rays" in run(rays, "--rays", 20, "--steps", 1005).output
    with netCDF4.Dataset("rays.nc") as file:
        r, power = np.hypot(file["x"][:], file["y"][:]), file["power"][:]
        assert file["time"][-1] == pytest.approx(1.005 / C)
    assert power.shape == (102, 20)
    assert (np.diff(power, axis=0) <= 0).all()
    assert 0.5 < 1 - power[-1].mean() < 1
    # The power goes where the cyclotron frequency is the wave's.
    assert np.average(r[1:], weights=-np.diff(power, axis=0)) == pytest.approx(2.5 * Q / (ME * C * 800), abs=0.03)
    assert Path("rays.png").read_bytes().startswith(b"\x89PNG")

    Path("vacuum_waves.py").write_text("def light(k, w, field, density, temperature):\n    return k @ k - w * w\n")
    run(rays, "--relation", "vacuum_waves:light", "--rays", 1, "--spread", 0, "--k", -700, 0, 0, "--steps", 100)
    with netCDF4.Dataset("rays.nc") as file:
        assert_allclose([file["x"][-1, 0], file["kx"][-1, 0]], [2.0, -800])


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--relation", "whistler"], "not one of o-mode"),
        (["--relation", "waves:whistler"], "has no attribute 'whistler'"),
        (["--start", 9, 0, 0], "R must be from 0.8 to 2.55"),
        (["--w", 100, "--rays", 2], "cut off"),
        (["--plot", "absent/rays.png"], "no folder absent"),
    ],
)
def test_a_bad_option_is_named(options, words):
    result = run(rays, *options)
    assert result.exit_code == 2
    assert words in result.output


def test_a_relativistic_particle_circles_at_its_own_frequency():
    gamma, bending = 10.0, -Q / (ME * C)
    state, radius = np.array([[0, 0, 0, np.sqrt(gamma**2 - 1), 0, 0]]), np.sqrt(gamma**2 - 1) / abs(bending)
    orbits.push(state, bending, Slab((0.0, 0.0, 1.0)), np.pi * gamma / abs(bending) / 1000, 1000)
    assert_allclose(state[0, :3], [0, 2 * radius, 0], atol=1e-5 * radius)


def test_orbits_keep_their_energy_and_toroidal_momentum_and_some_are_trapped():
    medium, bending, start = tokamak.load(None), -Q / (ME * C), np.array([2.0, 0, 0])
    state = orbits.release(10, start, 5.0, medium.plasma(start)[0], 0)
    history = [state.copy()]
    for _ in range(100):
        orbits.push(state, bending, medium, 0.001, 400)
        history.append(state.copy())
    x, y, _, ux, uy, uz = np.moveaxis(history, -1, 0)
    assert_allclose(ux**2 + uy**2 + uz**2, 24, rtol=1e-11)
    assert np.ptp(orbits.toroidal_momentum(np.array(history), bending, medium), axis=0).max() < 1e-4 * 2 * np.sqrt(24)
    # Only those that start nearly across the field are turned back before they reach the inner side.
    assert (np.hypot(x, y).min(axis=0) < 1.45).tolist() == [True] * 2 + [False] * 6 + [True] * 2


@pytest.mark.parametrize("k", [0.4, 0.612, 0.8])
def test_two_streams_grow_at_the_rate_of_linear_theory(k):
    times, sizes, _, _ = two_stream.simulate(k, 8000, 128, 0.05, 50)
    assert two_stream.growth_rate(times, sizes) == pytest.approx(
        np.roots([1, 0, -2 * k * k - 1, 0, k**4 - k * k]).imag.max(), rel=0.01
    )


@pytest.mark.parametrize(
    ("module", "options", "words"),
    [
        (orbits, ["--particles", 9, "--turns", 20], "0 of 9 particles"),
        (two_stream, ["--particles", 4000], "measured 0.35"),
    ],
)
def test_the_commands_report_and_plot(tmp_path, module, options, words):
    assert words in run(module, *options, "--plot", tmp_path / "plot.png").output
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")
