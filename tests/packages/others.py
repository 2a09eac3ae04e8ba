"""Thirty more losses, through ten other packages, as their users write them."""

import colour
import control
import fluids
import miepython
import networkx
import numpy as np
import pandas
import pyet
import pykalman
import pymap3d
import skrf
import unyt
from harness import case


def near(rng, *values):
    """The values, each moved by up to five percent."""
    return np.array(values) * rng.uniform(0.95, 1.05, len(values))


@case(lambda r: (near(r, 0.05, 2.0),))
def fluids_pipe_pressure_drop(p):
    reynolds = fluids.Reynolds(V=p[1], D=p[0], rho=1000.0, mu=1e-3)
    friction = fluids.friction_factor(reynolds, eD=4.5e-5 / p[0])
    loss = fluids.K_from_f(friction, L=100.0, D=p[0]) + fluids.bend_rounded(p[0], 90.0, friction)
    return fluids.dP_from_K(loss, rho=1000.0, V=p[1])


@case(lambda r: (near(r, 3000.0, 14000.0, 25000.0),))
def fluids_standard_atmosphere(heights):
    return sum(fluids.ATMOSPHERE_1976(z).rho * fluids.ATMOSPHERE_1976(z).v_sonic for z in heights)


@case(lambda r: (near(r, 0.3, 0.6, 0.05),))
def fluids_two_phase_flow(p):
    return fluids.two_phase_dP(
        m=p[1], x=p[0], rhol=915.0, rhog=2.67, mul=180e-6, mug=14e-6, sigma=0.0487, D=p[2], L=1.0
    )


@case(lambda r: (near(r, 2.0, 1.0, 0.3), np.logspace(-1, 1, 20)))
def control_loop_shaping(gains, omega):
    plant = control.tf([1.0], [1.0, 2.0, 1.0])
    controller = control.tf([gains[2], gains[0], gains[1]], [1.0, 0.0])
    closed = control.feedback(controller * plant)
    return np.sum((np.abs(closed(1j * omega)) - 1 / np.sqrt(1 + omega**2)) ** 2)


@case(lambda r: (near(r, 4.0, 0.6), np.linspace(0, 5, 40)))
def control_step_response(p, times):
    system = control.ss([[0.0, 1.0], [-p[0], -p[1]]], [[0.0], [p[0]]], [[1.0, 0.0]], [[0.0]])
    return np.sum((control.step_response(system, times).outputs - 1) ** 2)


@case(lambda r: (near(r, 3.0, 1.0, 0.5),))
def control_regulator_weights(w):
    gain, _, _ = control.lqr([[0.0, 1.0], [2.0, -0.1]], [[0.0], [1.0]], np.diag(w[:2]), w[2])
    return np.sum(gain**2)


@case(lambda r: (r.uniform(0.2, 0.8, (10, 3)), r.uniform(0.2, 0.8, (10, 3))))
def colour_difference(rgb, target):
    ours, theirs = (colour.XYZ_to_Lab(colour.sRGB_to_XYZ(x)) for x in (rgb, target))
    return np.mean(colour.delta_E(ours, theirs, method="CIE 2000"))


@case(lambda r: (near(r, 19.0, 20.0, 21.8),))
def colour_appearance(xyz):
    seen = colour.XYZ_to_CIECAM02(
        xyz * [1.3, 1, 0.7], np.array([95.05, 100.0, 108.88]), 318.31, 20.0
    )
    return seen.J + seen.C


@case(lambda r: (near(r, 5000.0),), tolerance=1e-4)
def colour_of_a_black_body(temperature):
    shape = colour.SpectralShape(400, 700, 10)
    xyz = colour.sd_to_XYZ(colour.sd_blackbody(temperature[0], shape), method="Integration")
    return 1000 * colour.XYZ_to_xy(xyz)[0]


@case(lambda r: (near(r, 42.0, -82.0, 200.0), r.uniform(40, 44, 8), r.uniform(-84, -80, 8)))
def pymap3d_look_angles(site, lat, lon):
    _, elevation, distance = pymap3d.geodetic2aer(lat, lon, 5e5, site[0], site[1], site[2])
    return np.sum(elevation) + np.sum(distance) / 1e4


@case(lambda r: (near(r, 660.0, -4700.0, 4245.0),))
def pymap3d_geodetic_position(km):
    lat, lon, height = pymap3d.ecef2geodetic(*(1e3 * km))
    return lat * lon + height / 1e3


@case(lambda r: (near(r, 10.0, 20.0),))
def pymap3d_offset_in_a_local_frame(p):
    east, north, up = pymap3d.geodetic2enu(p[0], p[1], 100.0, 10.2, 20.1, 0.0)
    return np.hypot(east, north) / 1e3 + up / 1e2


@case(lambda r: (near(r, 1.0, 1.5),))
def unyt_orbital_period(p):
    mass, radius = p[0] * unyt.Msun, p[1] * unyt.AU
    return float((2 * np.pi * np.sqrt(radius**3 / (unyt.G * mass))).to("day"))


@case(lambda r: (r.uniform(280, 320, 12),))
def unyt_radiated_power(kelvin):
    flux = unyt.stefan_boltzmann_constant * unyt.unyt_array(kelvin, "K") ** 4
    return (flux.mean() * (3 * unyt.ft**2)).in_units("W").value


@case(lambda r: (r.uniform(1, 2, 10), np.linspace(0, 9, 10)))
def unyt_distance_travelled(speeds, seconds):
    legs = np.concatenate([speeds[:5] * unyt.m / unyt.s, (speeds[5:] * unyt.mph).to("m/s")])
    return np.trapezoid(legs**2, seconds * unyt.s).d


def tracker(noise):
    return pykalman.KalmanFilter(
        transition_matrices=[[1.0, 1.0], [0.0, 1.0]],
        observation_matrices=[[1.0, 0.0]],
        transition_covariance=noise[0] * np.eye(2),
        observation_covariance=noise[1] * np.eye(1),
    )


@case(lambda r: (near(r, 0.1, 0.5), np.cumsum(r.normal(1, 0.5, 15))))
def pykalman_likelihood(noise, readings):
    return tracker(noise).loglikelihood(readings)


@case(lambda r: (near(r, 0.1, 0.5), np.cumsum(r.normal(1, 0.5, 15))))
def pykalman_smoother_with_gaps(noise, readings):
    gappy = np.ma.masked_where(np.arange(15) % 4 == 2, readings)
    return np.sum((tracker(noise).smooth(gappy)[0][:, 0] - readings) ** 2)


@case(lambda r: (near(r, 0.9, 0.3), r.normal(size=8)))
def pykalman_unscented(p, readings):
    kf = pykalman.AdditiveUnscentedKalmanFilter(
        lambda s: p[0] * np.sin(s), lambda s: s, np.eye(1) * p[1], np.eye(1)
    )
    return np.sum(kf.filter(readings)[0] ** 2)


BAND = skrf.Frequency(1, 2, 11, "GHz")


@case(lambda r: (near(r, 2.0, 6.0),))
def skrf_matching_network(p):
    line = skrf.media.DefinedGammaZ0(BAND)
    network = line.shunt_capacitor(p[0] * 1e-12) ** line.inductor(p[1] * 1e-9) ** line.load(0.4)
    return np.sum(np.abs(network.s[:, 0, 0]) ** 2)


@case(lambda r: (near(r, 30.0, 20.0),))
def skrf_input_impedance(p):
    z = skrf.tlineFunctions.zl_2_zin(50.0, p[0] + 1j * p[1], 1j * np.linspace(0.2, 1.2, 9))
    return np.sum(np.abs(skrf.tlineFunctions.zl_2_Gamma0(40.0, z)))


@case(lambda r: (near(r, 3.0, 4.4),))
def skrf_microstrip(p):
    line = skrf.media.MLine(
        BAND, w=p[0] * 1e-3, h=1.6e-3, t=35e-6, ep_r=p[1], tand=0.02, rho=1.7e-8
    )
    return np.mean((line.z0.real - 45) ** 2)


ROADS = [(0, 1), (1, 2), (2, 3), (3, 4), (0, 2), (1, 3), (2, 4)]


def road_map(weights):
    graph = networkx.Graph()
    graph.add_weighted_edges_from((a, b, w) for (a, b), w in zip(ROADS, weights, strict=True))
    return graph


@case(lambda r: (r.uniform(1, 2, 7),))
def networkx_shortest_paths(weights):
    return networkx.average_shortest_path_length(road_map(weights), weight="weight")


@case(lambda r: (r.uniform(1, 2, 7),))
def networkx_laplacian_spectrum(weights):
    return networkx.laplacian_spectrum(road_map(weights))[1]


@case(lambda r: (r.uniform(1, 2, 7),))
def networkx_spanning_tree_and_flow(weights):
    graph = road_map(weights)
    tree = networkx.minimum_spanning_tree(graph)
    return tree.size("weight") * networkx.maximum_flow_value(graph, 0, 4, capacity="weight")


@case(lambda r: (near(r, 1.5, 0.05, 2.0),))
def miepython_efficiencies(p):
    extinction, _, _, asymmetry = miepython.efficiencies_mx(p[0] - 1j * p[1], p[2])
    return extinction * asymmetry


@case(lambda r: (near(r, 300.0), np.linspace(400, 700, 5)))
def miepython_spectrum(diameter, wavelengths):
    return 100 * np.sum(miepython.efficiencies(1.4 - 0.01j, diameter[0], wavelengths)[1])


@case(lambda r: (near(r, 1.33, 3.0), np.linspace(-0.9, 0.9, 7)))
def miepython_phase_function(p, mu):
    return np.sum(np.log(miepython.i_unpolarized(p[0], p[1], mu)))


def weather(rng):
    days = pandas.date_range("2021-06-01", periods=20)
    columns = {"t": rng.uniform(14, 22, 20), "rs": rng.uniform(12, 25, 20)}
    table = pandas.DataFrame({**columns, "wind": rng.uniform(1, 4, 20), "rh": 70.0}, days)
    return lambda: table


@case(lambda r: (near(r, 0.65), weather(r)))
def pyet_makkink_coefficient(k, get_table):
    w = get_table()
    return ((pyet.makkink(w.t, w.rs, elevation=100.0, k=k[0]) - 3) ** 2).mean()


@case(lambda r: (near(r, 1.0, 1.2), weather(r)))
def pyet_penman_monteith_sensitivity(p, get_table):
    w = get_table()
    return pyet.pm_fao56(
        w.t + p[0], w.wind * p[1], rs=w.rs, rh=w.rh, elevation=100.0, lat=0.8
    ).sum()


@case(lambda r: (near(r, 0.5, 0.8), weather(r)))
def pyet_weekly_hargreaves(p, get_table):
    w = get_table()
    daily = pyet.hargreaves(w.t + p[0], w.t + 6, w.t - 5, lat=p[1])
    return (daily.resample("W").sum() ** 2).sum()
