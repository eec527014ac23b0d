"""Each feature through Python, at a usual size and at ten times that, in a process of its own."""

import contextlib
import functools
import re
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from measuring import afresh, peak_memory, seconds_of, table, timed
from models import data_of, hospital, seasonal, towns, wards

import epiloom
from epiloom.api.inputs import observe


def simulating(model, days=100, draws=1):
    return lambda: epiloom.simulate(model, days, draws)


def filtering(model, rows, method, then=lambda result: result, every=7):
    data = data_of(model, rows, every)
    return lambda: then(epiloom.filter(model, data, method))


def particles(count):
    return epiloom.ParticleFilter(particles=count)


def smooth(result):
    return result.smooth()


def fitting(method, rows):
    model = seasonal()
    data = data_of(model, rows)
    return lambda: epiloom.fit(model, data, method)


def fitting_events(count):
    model = wards(count)
    data = data_of(model, 40, every=1)
    return lambda: epiloom.fit(model, data, "events")


@functools.cache
def one_pass(places):
    model = towns(places, "ode")
    return epiloom.fit(model, data_of(model, 30), filter=epiloom.EnsembleFilter(members=200))


def from_a_fit(action, places=5):
    return functools.partial(action, one_pass(places))


def backtesting(rounds):
    model = towns(5, "ode").set({"filter": {"method": "enkf", "members": 200}})
    data, dates = data_of(model, 60), pd.DataFrame({"reference_date": 7 * (59 - np.arange(rounds))})
    return lambda: epiloom.backtest(model, data, dates)


def series(places, days=1000):
    index = {"date": pd.date_range("2020-01-01", periods=days), "place": range(places)}
    rows = pd.MultiIndex.from_product(index.values(), names=list(index)).to_frame(index=False)
    return rows.assign(cases=np.random.default_rng(0).poisson(300, len(rows)))


def scoring(places):
    truth = series(places, 34).rename(columns={"place": "location", "cases": "value"})
    ahead = pd.MultiIndex.from_product(
        [truth["date"].unique()[:30], range(1, 5), range(places), np.arange(1, 20) / 20],
        names=["reference_date", "horizon", "location", "output_type_id"],
    ).to_frame(index=False)
    ahead = ahead.assign(
        target="cases",
        target_end_date=ahead["reference_date"] + pd.to_timedelta(ahead["horizon"], "D"),
        output_type="quantile",
        value=270 + 60 * ahead["output_type_id"],
    )
    return lambda: epiloom.score(ahead, truth)


def reading(suffix, places):
    model, path = wards(places), Path(f"data{places}.{suffix}")
    writer = "excel" if suffix == "xlsx" else suffix
    getattr(series(places), f"to_{writer}")(path, index=False)
    return lambda: observe(model, path)


def saving(fit):
    fit.save("fit.nc")
    epiloom.load_fit("fit.nc")


def reporting(places):
    ahead = epiloom.forecast(one_pass(places))
    return lambda: ahead.report("report.html")


# What is done, with the size that grows: that size as it usually is, and a function of it.
CASES = {
    "simulate `hospital`, adaptive ODE: {} days": (365, lambda n: simulating(hospital("ode"), n)),
    "simulate `hospital`, discrete: {} draws": (1000, lambda n: simulating(hospital(), draws=n)),
    "simulate `hospital`, diffusion: {} draws": (
        100,
        lambda n: simulating(hospital("sde"), 100, n),
    ),
    "simulate `hospital`, events: {} people": (
        100_000,
        lambda n: simulating(hospital("continuous", (60, n // 10, n))),
    ),
    "simulate `towns`, RK4: {} places": (1000, lambda n: simulating(towns(n, "ode"), 365)),
    "simulate `towns`, discrete: {} places": (1000, lambda n: simulating(towns(n), 365)),
    "particle filter, `hospital`: {} particles": (
        2000,
        lambda n: filtering(hospital(), 15, particles(n)),
    ),
    "particle filter, `seasonal`: {} weeks": (50, lambda n: filtering(seasonal(), n, "particle")),
    "the same with quantiles: {} particles": (
        10_000,
        lambda n: filtering(seasonal(), 50, particles(n), lambda x: x.states),
    ),
    "unscented filter, `seasonal`: {} weeks": (50, lambda n: filtering(seasonal(), n, "ukf")),
    "ensemble of 200, `towns`: {} places": (
        30,
        lambda n: filtering(towns(n, "ode"), 30, epiloom.EnsembleFilter(members=200)),
    ),
    "block filter of 500, `towns`: {} places": (
        30,
        lambda n: filtering(towns(n), 30, epiloom.BlockFilter(particles=500)),
    ),
    **{
        f"{name} smoother, `seasonal`: {{}} weeks": (
            50,
            lambda n, method=method: filtering(seasonal(), n, method, smooth),
        )
        for name, method in {"particle": "particle", "unscented": "ukf", "ensemble": "enkf"}.items()
    },
    "block smoother, 5 `towns`: {} weeks": (30, lambda n: filtering(towns(5), n, "block", smooth)),
    **{
        f"fit `seasonal` by `{method}`: {{}} weeks": (20, functools.partial(fitting, method))
        for method in ("auto", "nuts", "map", "if2", "eki", "abc", "liu-west")
    },
    "fit by `events`: {} `wards`": (3, fitting_events),
    "forecast 5 `towns`: {} draws": (
        4000,
        lambda n: from_a_fit(lambda fit: epiloom.forecast(fit, draws=n).to_hubverse()),
    ),
    "a scenario of them: {} draws": (
        4000,
        lambda n: from_a_fit(
            lambda x: epiloom.scenarios(x, {"a": {"beta": 0.2}}, draws=n).summary()
        ),
    ),
    "backtest them: {} rounds": (4, backtesting),
    "score 30 rounds: {} places": (50, scoring),
    "read 1,000 days of CSV: {} places": (100, functools.partial(reading, "csv")),
    "the same of Parquet: {} places": (100, functools.partial(reading, "parquet")),
    "the same of Excel: {} places": (10, functools.partial(reading, "xlsx")),
    "save and load a fit: {} places": (5, lambda n: from_a_fit(saving, n)),
    "a forecast's report: {} places": (5, reporting),
}


def growth(small, large, is_quick):
    """The two take turns, and quick work is done ten times over.

    The best of many short calls would dodge the pauses, such as to collect garbage, that a long
    call always meets.
    """
    calls, turns = (10, 2) if is_quick else (1, 1)
    large()
    seconds = [list(map(seconds_of, [small] * calls + [large])) for _ in range(turns)]
    short, long = np.min([(np.mean(turn[:-1]), turn[-1]) for turn in seconds], axis=0)
    return long / short


def measure(case):
    warnings.simplefilter("ignore")
    usual, posed = CASES[case]
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        cold, warm = timed(small := posed(usual))
        memory = peak_memory()
        ratio = growth(small, posed(10 * usual), is_quick=warm < 0.3)
    return [
        case.format(f"{usual:,}"),
        *(f"{x:.3g} s" for x in (cold, warm)),
        f"{memory:.2f} GB",
        f"{ratio:.1f}×",
        f"{peak_memory():.2f} GB",
    ]


def main(options):
    header = ["Work", "Cold", "Warm", "Memory", "Time at 10×", "Memory at 10×"]
    table(header, (afresh(measure, case) for case in CASES if re.search(options.only, case)))
