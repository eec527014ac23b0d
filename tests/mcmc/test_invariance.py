"""Exact draws stay exact under each kernel, once it has tuned itself."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from enumeration import assert_frequencies, histories
from numpyro.distributions import constraints
from scipy import stats
from scipy.linalg import expm
from support import SIR_INCIDENCE, TANGLE, assert_mean

import epiloom
from epiloom import mcmc
from epiloom.mcmc.lists import with_rows

slow = functools.partial(pytest.param, marks=pytest.mark.slow)


def after_steps(kernel, density, positions, steps=6):
    """Each position after some steps. The kernel first tunes itself on a chain of its own."""

    @jax.jit
    def run(positions):
        def step(now, turn):
            key, adapting, position = turn
            position = jax.tree.map(lambda *x: jnp.where(adapting, *x), now[0], position)

            def again(now, key):
                return kernel.step(density, key, *now, adapting), None

            now = jax.lax.scan(again, (position, now[1]), jax.random.split(key, steps))[0]
            return now, now[0]

        first, count = jax.tree.map(lambda x: x[0], positions), len(jax.tree.leaves(positions)[0])
        tuning = jax.tree.map(jnp.asarray, kernel.start(density, first))
        positions = jax.tree.map(lambda x: jnp.concatenate([x[:50], x]), positions)
        turns = jax.random.split(jax.random.key(1), 50 + count), jnp.arange(50 + count) < 50
        found = jax.lax.scan(step, (first, tuning), (*turns, positions))[1]
        return jax.tree.map(lambda x: x[50:], found)

    return jax.device_get(run(positions))


def drawn(chances, count=40_000):
    return np.random.default_rng(0).choice(len(chances), count, p=chances / chances.sum())


def coupled(beta=0.9):
    mixing = np.array([[1, 0.5], [0.2, 1]])
    return [lambda t, x: beta * (mixing @ x[:, 1]) / 2, lambda t, x: 0.4 + 0.1 * t]


TWO_UNITS = np.array([[2.0, 1, 0], [1, 0, 0]])
EVERY_KERNEL = {
    "move": mcmc.Move("events", [0, 1]),
    "open move": mcmc.Move("events", [0, 1], open_end=True),
    "add/delete": mcmc.AddDelete("events", [0, 1]),
    "transfer": mcmc.Transfer("events", [0, 1]),
}
EVERY_KERNEL["composed"] = 2 * (EVERY_KERNEL["open move"] >> 2 * EVERY_KERNEL["add/delete"])


@pytest.mark.parametrize("kernel", ["add/delete", "open move"])
def test_a_window_without_events_has_its_true_weight(kernel):
    law = epiloom.DiscreteTimeStateTransitionModel([lambda t, x: 0.1], [[-1], [1]], [[2, 0]], 3)
    kernel = mcmc.AddDelete("z", [0]) if kernel == "add/delete" else mcmc.Move("z", [0], True)
    density, start = mcmc.Density(events={"z": law}), {"z": np.zeros((3, 1, 1))}
    found = mcmc.sample(10 * kernel, density, start, draws=4000, thin=3)["z"]
    assert (found.sum(axis=(2, 3, 4)) == 0).mean() == pytest.approx(0.549, abs=0.012)


@pytest.mark.parametrize("noisy", [slow(False), True])
@pytest.mark.parametrize("kernel", ["composed", *map(slow, list(EVERY_KERNEL)[:4])])
def test_coupled_units_keep_their_enumerated_law(kernel, noisy):
    """With `noisy`, the density has a further term that reads the events."""
    events, chances = histories(coupled(), SIR_INCIDENCE, TWO_UNITS, 4)
    law = epiloom.DiscreteTimeStateTransitionModel(coupled(), SIR_INCIDENCE, TWO_UNITS, 4)

    def reports(events):
        return -noisy * ((events[..., 1].sum(axis=-1) - np.array([0, 1, 0, 1])) ** 2).sum(axis=-1)

    chances = chances * np.exp(reports(events))
    density = mcmc.Density(lambda x: reports(x["events"]), {"events": law})
    before = events[drawn(chances)]
    after = after_steps(EVERY_KERNEL[kernel], density, {"events": before})["events"]
    assert (after != before).any(axis=(1, 2, 3)).mean() > 0.05
    assert_frequencies(after, events, chances)


@pytest.mark.slow
def test_add_and_delete_alone_reach_every_history_of_a_model_with_cycles_and_rival_exits():
    rates = [lambda t, x: 0.3, lambda t, x: 0.2 * x[:, 1] + 0.1, lambda t, x: 0.5, lambda t, x: 0.2]
    events, chances = histories(rates, TANGLE[:, 1:], [[2, 0]], 3)
    law = epiloom.DiscreteTimeStateTransitionModel(rates, TANGLE[:, 1:], [[2, 0]], 3)
    kernel, density = 300 * mcmc.AddDelete("z", range(4)), mcmc.Density(events={"z": law})
    found = mcmc.sample(kernel, density, {"z": 0 * events[0]}, draws=4000)["z"]
    assert_frequencies(np.concatenate(found), events, chances)


@pytest.mark.parametrize("hidden", [[0], slow([0, 1])])
def test_the_initial_state_and_the_events_keep_their_joint_law(hidden):
    def initial(seeds):
        return jnp.array([[3, 0, 0], [1, 0, 0]]) + jnp.outer(seeds, np.array([-1, 1, 0]))

    prior = {(1, 0): 0.3, (2, 0): 0.2, (0, 1): 0.3, (1, 1): 0.1, (3, 0): 0.1}
    outcomes, chances = [], []
    for seeds, weight in prior.items():
        events, own = histories(coupled(), SIR_INCIDENCE, initial(np.array(seeds)), 2)
        outcomes.append(np.hstack([np.tile(seeds, (len(own), 1)), events.reshape(len(own), -1)]))
        chances.append(weight * own)
    outcomes, chances = np.concatenate(outcomes), np.concatenate(chances)
    density = mcmc.Density(
        lambda x: jnp.log((x["seeds"] == np.array([*prior])).all(1) @ np.array([*prior.values()])),
        {
            "events": lambda x: epiloom.DiscreteTimeStateTransitionModel(
                coupled(), SIR_INCIDENCE, initial(x["seeds"]), 2
            )
        },
        {"seeds": constraints.nonnegative_integer},
    )
    before = outcomes[drawn(chances)]
    positions = {"seeds": before[:, :2].astype(int), "events": before[:, 2:].reshape(-1, 2, 2, 2)}
    after = after_steps(mcmc.InitialState("events", hidden, "seeds"), density, positions, 12)
    assert (after["seeds"] != positions["seeds"]).any(axis=1).mean() > 0.1
    after = np.hstack([after["seeds"], after["events"].reshape(len(before), -1)])
    assert_frequencies(after, outcomes, chances)


def seir(dynamics, people):
    """Its infections are felt by no rate, so all units' move at once."""
    return epiloom.Model(
        template="SEIR",
        dynamics=dynamics,
        strata={"place": {"levels": 3, "contacts": [[3, 1, 0], [1, 2, 1], [0, 2, 2]]}},
        parameters={"beta": 0.25, "sigma": 0.5, "gamma": 0.3},
        initial={"S": people, "I": 1 + people // 20},
    )


def tangle(kind, people, **more):
    rates = [
        lambda t, x: 0.1 * people,
        lambda t, x: 0.1 * (1 + (t > 4)),
        lambda t, x: 0.5 * x[::-1, 1] / people,
        lambda t, x: 0.2,
        lambda t, x: 0.15,
    ]
    return kind(rates, TANGLE, [[people, 1], [people, 0]], **more)


LAWS = {
    "crowds": lambda: epiloom.as_distribution(seir("discrete", 2000), days=20),
    "births": lambda: tangle(epiloom.DiscreteTimeStateTransitionModel, 30, num_steps=12),
    "timed": lambda: epiloom.as_distribution(seir("continuous", 4), days=8, num_steps=48),
    "timed births": lambda: tangle(
        epiloom.ContinuousTimeStateTransitionModel, 2, num_steps=64, end_time=6
    ),
}


def binned(law, value):
    """Events by quarter of the time, unit and transition."""
    if not isinstance(value, epiloom.EventList):
        return value.reshape(len(value), 4, -1, *value.shape[2:]).sum(axis=2)
    counts = np.zeros((len(value.time), 4, law.num_units, len(law.source_states)))
    draw, _ = used = np.nonzero(value.time < np.inf)
    quarter = (4 * value.time[used] / law.end_time).astype(int)
    np.add.at(counts, (draw, quarter, value.unit[used], value.transition[used]), 1)
    return counts


@pytest.mark.slow
@pytest.mark.parametrize("kernel", ["quiet", "move", "open move", "add/delete", "transfer"])
@pytest.mark.parametrize("name", LAWS)
def test_larger_simulations_keep_their_moments_and_their_density(name, kernel):
    law = LAWS[name]()
    flows = range(len(law.source_states))
    kernel = {
        "quiet": mcmc.Move("z", [0], open_end=True),
        "move": mcmc.Move("z", flows),
        "open move": mcmc.Move("z", flows, open_end=True),
        "add/delete": mcmc.AddDelete("z", flows),
        "transfer": mcmc.Transfer("z", flows),
    }[kernel]
    before = law.sample(3000, seed=2)
    if isinstance(before, epiloom.EventList):
        assert not before.truncated.any()
        before = with_rows(before, law.num_steps, len(flows))
    after = after_steps(10 * kernel, mcmc.Density(events={"z": law}), {"z": before}, 4)["z"]
    counts = [binned(law, np.asarray(x) if x.ndim > 2 else x) for x in (before, after)]
    assert (counts[0] != counts[1]).any(axis=(1, 2, 3)).mean() > 0.1
    assert_mean(counts[1] - counts[0], 0, sds=4.5)
    assert_mean(np.subtract(*((x - counts[0].mean(axis=0)) ** 2 for x in counts)), 0, sds=4.5)
    assert_mean(law.log_prob(after) - law.log_prob(before), 0)


@pytest.mark.slow
def test_event_times_from_an_empty_list_reach_the_law_of_the_matrix_exponential():
    rates = [lambda t, x: 0.5 * x[:, 1], lambda t, x: 0.6]
    states = [(s, i) for s in range(3) for i in range(4 - s)]
    generator = np.zeros((len(states),) * 2)
    for row, (s, i) in enumerate(states):
        for target, rate in {(s - 1, i + 1): 0.5 * s * i, (s, i - 1): 0.6 * i}.items():
            if rate:
                generator[row, [states.index(target), row]] += rate, -rate
    law = epiloom.ContinuousTimeStateTransitionModel(
        rates, SIR_INCIDENCE, [[2, 1, 0]], 1, end_time=2
    )
    kernel = 20 * mcmc.Move("z", [0, 1], open_end=True) >> 60 * mcmc.AddDelete("z", [0, 1])
    start = {"z": epiloom.EventList([np.inf], [0], [0])}
    found = mcmc.sample(
        kernel, mcmc.Density(events={"z": law}), start, warmup=50, draws=400, thin=2
    )
    for time in (0.7, 2):
        at_time = np.reshape(law.state_at(found["z"], time), (-1, 3))[:, :2]
        assert_frequencies(at_time, states, expm(time * generator)[states.index((2, 1))])


@pytest.mark.parametrize("kernel", [mcmc.RandomWalk, slow(mcmc.NUTS)])
def test_a_parameter_kernel_keeps_a_constrained_law(kernel):
    def log_density(x):
        gap = x["shift"] - 100 * x["rate"]
        return 2 * jnp.log(x["rate"]) - 50 * x["rate"] - (gap**2).sum() / 2

    random = np.random.default_rng(0)
    rate = random.gamma(3, 1 / 50, 4000)
    before = {"rate": rate, "shift": 100 * rate[:, None] + random.normal(size=(4000, 2))}
    density = mcmc.Density(log_density, supports={"rate": constraints.positive})
    after = after_steps(5 * kernel(["rate", "shift"]), density, before, 10)
    assert np.corrcoef(rate, after["rate"])[0, 1] < 0.5
    assert stats.kstest(after["rate"], stats.gamma(3, scale=1 / 50).cdf).pvalue > 1e-3
    assert stats.kstest(after["shift"][:, 1] - 100 * after["rate"], "norm").pvalue > 1e-3


@pytest.mark.parametrize("timed", [False, slow(True)])
def test_many_units_that_infect_each_other_all_move_at_once_and_keep_their_law(timed):
    """Each infection changes the others' rates greatly, so sifting by unit is far from enough."""
    contacts = np.random.default_rng(0).exponential(0.5, (8, 8)) * (np.arange(8) < 4)
    rates, state = [lambda t, x: contacts @ x[:, 1]], np.zeros((8, 2))
    state[0, 1], state[1:5, 0] = 1, 1
    kernel = mcmc.Move("z", [0], open_end=True)
    if timed:
        law = epiloom.ContinuousTimeStateTransitionModel(rates, [[-1], [1]], state, 24, end_time=2)
        before = with_rows(law.sample(6000, seed=1), 24, 1)
        after = after_steps(kernel, mcmc.Density(events={"z": law}), {"z": before}, 20)["z"]
        assert (after.time != before.time).any(axis=1).mean() > 0.8
        assert_mean(binned(law, after) - binned(law, before), 0)
        assert_mean(law.log_prob(after) - law.log_prob(before), 0)
    else:
        events, chances = histories(rates, np.array([[-1], [1]]), state, 4)
        law = epiloom.DiscreteTimeStateTransitionModel(rates, [[-1], [1]], state, 4)
        before = events[drawn(chances)]
        after = after_steps(kernel, mcmc.Density(events={"z": law}), {"z": before}, 10)["z"]
        assert (after != before).any(axis=(1, 2, 3)).mean() > 0.3
        assert_frequencies(after, events, chances)


@pytest.mark.slow
def test_an_exit_whose_step_the_data_fix_still_changes_its_kind():
    """The first person must leave state 1 in the first step, to infect someone in the second."""
    rates = [lambda t, x: 0.3 * (x[:, 2] + x[:, 3]), lambda t, x: 0.4, lambda t, x: 0.1]
    incidence = np.array([[-1, 0, 0], [1, -1, -1], [0, 1, 0], [0, 0, 1]])
    law = epiloom.DiscreteTimeStateTransitionModel(rates, incidence, [[3, 1, 0, 0]], 3)
    start = {"z": np.array([[[0, 1, 0]], [[1, 0, 0]], [[0, 0, 0]]])}
    found = mcmc.sample(20 * mcmc.AddDelete("z", [1, 2]), mcmc.Density(events={"z": law}), start)
    assert found["z"][:, :, 0, 0, 1].mean() == pytest.approx(0.8, abs=0.025)


@pytest.mark.slow
def test_units_with_nobody_to_spare_exchange_events():
    law = epiloom.DiscreteTimeStateTransitionModel([lambda t, x: 0.3], [[-1]], [[3], [3]], 6)
    start = {"z": np.eye(2)[[0, 0, 0, 1, 1, 1], :, None]}
    found = mcmc.sample(20 * mcmc.Transfer("z", [0]), mcmc.Density(events={"z": law}), start)["z"]
    assert (found.sum(axis=3) == 1).all()
    np.testing.assert_allclose(found.mean(axis=(0, 1)), 0.5, atol=0.03)


@pytest.mark.slow
def test_a_list_grows_for_a_tail_that_the_chains_seldom_visit():
    """The number of events is geometric, with a mean of 10."""

    def arrivals(position):
        rates = [lambda t, x: position["rate"]]
        return epiloom.ContinuousTimeStateTransitionModel(rates, [[1]], [[0]], 1, end_time=1)

    density = mcmc.Density(
        lambda x: -x["rate"] / 10, {"z": arrivals}, {"rate": constraints.positive}
    )
    kernel = 3 * mcmc.RandomWalk("rate") >> 10 * mcmc.AddDelete("z", [0])
    start = {"rate": 1.0, "z": epiloom.EventList([np.inf], [0], [0])}
    found = mcmc.sample(kernel, density, start, draws=1000, thin=30)["z"]
    assert ((found.time < np.inf).sum(axis=2) >= 30).mean() == pytest.approx(
        (10 / 11) ** 30, abs=0.025
    )
