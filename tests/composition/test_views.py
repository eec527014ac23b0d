from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from support import REFERENCE, filtered, frame, sir
from typer.testing import CliRunner

import epiloom
from epiloom.cli.main import app
from epiloom.report import plots

SEIRS = epiloom.Model(
    template="SEIRS", parameters=dict.fromkeys(["beta", "sigma", "gamma", "omega"], 1)
)
AGED = sir().stratify("age", ["child", "adult"], contacts=[[2, 8], [2, 5]])


@pytest.mark.parametrize(
    ("model", "size"),
    [
        (AGED, (6, 6)),
        (AGED.with_flows(ageing={"along": "age", "rate": 0.01}), (6, 9)),
        (AGED.stratify("place", 2, mixing="proportionate"), (12, 20)),
        (SEIRS.with_strains(2, "none", history="full"), (16, 20)),
        (SEIRS.with_strains(2, "none", history="latest"), (15, 20)),
        (SEIRS.with_strains(2, "none"), (8, 8)),
        (SEIRS.with_strains(2, "complete"), (7, 8)),
        (SEIRS.with_stages("E", 2).with_stages("I", 3), (7, 3 + 1 + 1 + 2 + 1 + 1)),
        (
            SEIRS.with_strains(3, 0.5).stratify("age", 5, mixing="proportionate"),
            (220, 3 * (4 * 5) ** 2 + 3 * 12 * 5),
        ),
    ],
)
def test_the_flat_net_has_the_size_of_the_typed_product(model, size):
    matrix = model.petri_net().incidence_matrix
    assert matrix.shape == size
    assert matrix.index.is_unique
    assert matrix.columns.is_unique
    assert (matrix.sum() == 0).all()


def test_mass_action_on_the_net_is_the_models_own_vector_field():
    model = AGED.with_flows(ageing={"along": "age", "rate": 0.01})
    model = model.set({"initial.S": [100, 300], "initial.I": [10, 40]})
    net, counts = model.petri_net(), np.array([100, 300, 10, 40, 0, 0])
    constants = [*(0.4 * np.array([[2, 8], [2, 5]]) / [110, 340]).ravel(), 0.2, 0.2, *[0.01] * 3]
    fluxes = constants * np.prod(counts[:, None] ** net.inputs.to_numpy(), axis=0)
    path = epiloom.simulate(model, 1e-4, every=1e-4)[["S", "I", "R"]].to_dataarray()
    slopes = path.diff("time").values.ravel() / 1e-4
    np.testing.assert_allclose(net.incidence_matrix.to_numpy() @ fluxes, slopes, rtol=1e-3)
    assert (net.outputs - net.inputs).equals(net.incidence_matrix)


def test_recovery_adds_the_strain_to_the_history_in_the_net():
    table = SEIRS.with_strains(["a", "b"], 0.5).petri_net().transitions.set_index("name")
    assert list(table.loc["waning[a, b]", ["from", "to"]]) == ["R[a, b]", "S[a+b]"]
    assert table.loc["infection[a, b] by I[a, naive]", "to"] == "E[a, b]"


def test_the_table_and_the_equations_keep_one_line_for_a_stratified_flow():
    model = AGED.with_stages("I", 3, 5).with_flows(death={"from": "*", "rate": "1 / 80"})
    assert model.flows_table().iloc[1].tolist() == [
        *("recovery", "I", "R", "", "1 / 5", "age", "after 3 stages")
    ]
    lines = model.equations().splitlines()
    assert "dI[age]/dt = infection - recovery - death_from_I" in lines
    assert "infection = beta * mix(I / N, age) * S" in lines
    assert "recovery = (1 / 5) * 3 * I[last stage]" in lines


def test_a_notebook_gets_a_diagram_with_every_compartment_and_flow():
    words = set(ElementTree.fromstring(SEIRS._repr_svg_()).itertext())
    assert words == {*"SEIR", *SEIRS.flows}


def test_show_writes_every_view(tmp_path):
    arguments = ["show", str(REFERENCE / "two_ages.toml"), "--net", "--out", str(tmp_path)]
    assert "dS[age]/dt = - infection" in CliRunner().invoke(app, arguments).stdout
    assert pd.read_csv(tmp_path / "incidence.csv", index_col=0).shape == (6, 6)
    assert list(pd.read_csv(tmp_path / "transitions.csv")["by"].isna()) == [False] * 4 + [True] * 2
    assert len(list(tmp_path.iterdir())) == 5


@pytest.mark.parametrize(("kind", "infected"), [("endemic", 0.75), ("disease-free", 0)])
@pytest.mark.parametrize("strata", ["", "strata.age = { levels = 2 }"])
def test_show_writes_an_equilibrium(kind, infected, strata, tmp_path):
    model = tmp_path / "sis.toml"
    model.write_text(
        f'template = "SIS"\nparameters = {{ R0 = 4, gamma = 1 }}\ninitial.S = 1\n{strata}'
    )
    CliRunner().invoke(app, ["show", str(model), "--equilibrium", kind, "--out", str(tmp_path)])
    table = pd.read_csv(tmp_path / "equilibrium.csv")
    assert list(table) == ["age"] * bool(strata) + ["S", "I"]
    np.testing.assert_allclose(table[["S", "I"]], [[1 - infected, infected]] * (1 + bool(strata)))


def test_a_plot_can_leave_out_the_cells_that_hold_nobody():
    result = filtered(sir().with_strains(["a", "b"], 0.5), frame(day=[1, 2], cases=[8, 9]))
    figure = plots.fans(result.summarise().states[["I"]], hide_empty=True)
    titles = [panel.get_title("left") for panel in figure.axes]
    assert titles == ["a, naive", "a, b", "b, naive", "b, a"]
