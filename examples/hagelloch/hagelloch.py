"""Measles in Hagelloch, 1861: a spatial model of 188 children, fitted by NUTS."""

import argparse

import jax
import numpy as np
import numpyro
import pandas as pd
from numpyro.distributions import LogNormal
from numpyro.infer import MCMC, NUTS

import epiloom

# Medians of the priors. Rates are per day and, but for `outside`, per infectious child.
MEDIANS = {"outside": 1e-3, "household": 0.03, "school": 0.03, "village": 0.003, "metres": 50.0}
INFECTION = (
    "outside + household * (same_home @ I) + school * (same_class @ I)"
    " + village * (exp(-d / metres) @ I)"
)


def histories(children):
    """The day of each child's three events, counted from when the first became infectious."""
    days = {
        name: (pd.to_datetime(children[f"date_of_{name}"]) - pd.Timestamp("1861-01-01")).dt.days
        for name in ("prodrome", "rash", "death")
    }
    times = pd.DataFrame(
        {
            "infection": days["prodrome"] - 10,
            "onset": days["prodrome"] - 1,
            "removal": np.fmin(days["rash"] + 3, days["death"]),
        }
    )
    times += np.random.default_rng(0).random(times.shape)  # only the dates are known
    return (times - times["onset"].min()).set_axis(children["case_ID"].astype(str).rename("child"))


def village(children, times):
    def alike(column):
        values = children[column].to_numpy()
        return {"axes": ["child", "child"], "values": (values[:, None] == values) & (values > 0)}

    infected, infectious = (times[name].to_numpy() <= 0 for name in ("infection", "onset"))
    places = children[["x_loc", "y_loc"]].to_numpy()
    return epiloom.Model(
        compartments=["S", "E", "I", "R"],
        dynamics="continuous",
        strata={"child": {"levels": times.index}},
        arrays={"same_home": alike("family_ID"), "same_class": alike("class")},  # 0 is no class
        distances={"d": {"axis": "child", "geometry": "planar", "coordinates": places}},
        parameters=MEDIANS,
        initial={"S": ~infected, "E": infected & ~infectious, "I": infectious},
        flows={
            "infection": {"from": "S", "to": "E", "rate": INFECTION},
            "onset": {"from": "E", "to": "I", "rate": "1 / 9"},
            "removal": {"from": "I", "to": "R", "rate": "1 / 8"},
        },
    )


def outbreak(path):
    """The model, and the events that followed its start."""
    children = pd.read_csv(path)
    times = histories(children)
    model = village(children, times)
    table = times.melt(var_name="flow", value_name="time", ignore_index=False).query("time > 0")
    return model, epiloom.as_distribution(model).from_dataframe(table)


def joint(model, events):
    values = {
        name: numpyro.sample(name, LogNormal(np.log(median), 1.5))
        for name, median in MEDIANS.items()
    }
    numpyro.sample("events", epiloom.as_distribution(model, values), obs=events)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("line_list", help="measles_hagelloch_1861 as a CSV file")
    parser.add_argument("--draws", type=int, default=1000)
    arguments = parser.parse_args()
    start = numpyro.infer.init_to_median
    chain = MCMC(NUTS(joint, init_strategy=start), num_warmup=300, num_samples=arguments.draws)
    chain.run(jax.random.key(0), *outbreak(arguments.line_list))
    table = pd.DataFrame(numpyro.diagnostics.summary(chain.get_samples(group_by_chain=True))).T
    print(table.loc[list(MEDIANS)].astype(float).to_string(float_format="{:.3g}".format))
