"""Measles in Hagelloch, 1861: who was infected when, and how, among 188 children."""

import argparse

import numpy as np
import pandas as pd

import epiloom

# Medians of the priors. Rates are per day and, but for `outside`, per infectious child.
MEDIANS = {"outside": 1e-3, "household": 0.03, "school": 0.03, "village": 0.003, "metres": 50.0}
CONTACT = "where(same_home, household, village * exp(-d / metres)) + school * same_class"


def line_list(children):
    """A child is infectious from a day before the first symptoms until three after the rash."""
    prodrome, rash, death = (
        pd.to_datetime(children[f"date_of_{name}"]) for name in ("prodrome", "rash", "death")
    )
    day = pd.Timedelta(days=1)
    ends = pd.concat([rash + 3 * day, death], axis=1).min(axis=1)
    return pd.DataFrame({"child": children["case_ID"], "onsets": prodrome - day, "removals": ends})


def village(children):
    def alike(column):
        values = children[column].to_numpy()
        return {"axes": ["child", "child"], "values": (values[:, None] == values) & (values > 0)}

    def about(median, sd_of_log=1.5):
        mean = median * np.exp(sd_of_log**2 / 2)
        return {"prior": "lognormal", "mean": mean, "sd": mean * np.expm1(sd_of_log**2) ** 0.5}

    places = children[["x_loc", "y_loc"]].to_numpy()
    return epiloom.Model(
        compartments=["S", "E", "I", "R"],
        dynamics="continuous",
        start="1861-10-10",
        strata={"child": {"levels": children["case_ID"].astype(str)}},
        arrays={"same_home": alike("family_ID"), "same_class": alike("class")},  # 0 is no class
        distances={"d": {"axis": "child", "geometry": "planar", "coordinates": places}},
        parameters={name: about(x) | {"value": x} for name, x in MEDIANS.items()},
        initial={"S": 1},
        flows={
            "infection": {"from": "S", "to": "E", "rate": f"outside + ({CONTACT}) @ I"},
            "onset": {"from": "E", "to": "I", "rate": "1 / 9"},
            "removal": {"from": "I", "to": "R", "rate": "1 / 8"},
        },
        observations={
            "onsets": {"flow": "onset", "per": "child", "noise": "exact"},
            "removals": {"flow": "removal", "per": "child", "noise": "exact"},
        },
        data={"line_list": True, "until": "1862-01-31"},
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("children", help="measles_hagelloch_1861 as a CSV file")
    children = pd.read_csv(parser.parse_args().children)
    fit = epiloom.fit(village(children), line_list(children), epiloom.Events(ess=400, minutes=20))
    print(fit)
    infections = fit.event_times.query("flow == 'infection'")
    by_child = infections.groupby("child")["time"].quantile([0.05, 0.5, 0.95]).unstack()
    print(by_child.sort_values(0.5).head(10).apply(lambda times: times.dt.date))
