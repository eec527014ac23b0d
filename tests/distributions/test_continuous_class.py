import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import integrate, stats
from support import SIR_INCIDENCE, TANGLE, assert_law, assert_mean, refusal, sir_rates

from epiloom import ContinuousTimeStateTransitionModel as Process
from epiloom import EventList

DECAY = np.array([[-1], [1]])
STATE = np.array([[4, 2, 0], [3, 0, 0]])
EVENTS = EventList([0.5, 1.5], [0, 1], [0, 0])


def sir(beta=0.4, gamma=0.2, steps=20, **more):
    return Process(sir_rates(beta, gamma), SIR_INCIDENCE, STATE, steps, **more)


def tangle_rates(t, x, scale, xp=jnp):
    season = 1 + 0.9 * xp.sin(3 * t)
    return scale * 0.6, 0.3 * season, scale * 0.2 * x[..., 1], xp.where(t > 1.2, 0.8, 0.1), 0.5


def tangle(scale=1.0, steps=60):
    return Process(lambda t, x: tangle_rates(t, x, scale), TANGLE, [[2, 1]], steps, end_time=2)


def test_the_state_has_the_law_of_the_master_equation():
    grid = np.array(list(itertools.product(range(14), repeat=2)))

    def master(t, chances):
        change = np.zeros((16, 16))  # with a margin, where what leaves the grid is dropped
        people = [1, grid[:, 0], grid[:, 0], grid[:, 1], grid[:, 1]]
        for rate, count, move in zip(tangle_rates(t, grid, 1, np), people, TANGLE.T, strict=True):
            change[tuple((grid + 1).T)] -= rate * count * chances
            change[tuple((grid + 1 + move).T)] += rate * count * chances
        return change[1:-1, 1:-1].ravel()

    start = 1.0 * (grid == [2, 1]).all(axis=1)
    exact = integrate.solve_ivp(master, (0, 2), start, t_eval=[0.7, 2], rtol=1e-8, atol=1e-12).y.T
    events = tangle().sample(40_000, seed=0)
    assert not events.truncated.any()
    for states, chances in zip(
        np.moveaxis(tangle().state_at(events, [0.7, 2]), 1, 0), exact, strict=True
    ):
        seen = np.bincount((states[:, 0] @ np.array([14, 1])).astype(int), minlength=196)
        np.testing.assert_array_less(
            np.abs(seen - 4e4 * chances), 4.5 * np.sqrt(4e4 * abs(chances)) + 2
        )


@pytest.mark.parametrize("steps", [3, 25], ids=["often truncated", "whole"])
def test_the_density_is_that_of_the_sampler(steps):
    """Only then does every likelihood ratio have the mean 1."""
    events = tangle(steps=steps).sample(10_000, seed=1)
    own, other = (tangle(scale, steps).log_prob(events) for scale in (1.0, 1.3))
    assert_mean(np.exp(other - own), 1)
    assert np.mean(other - own) < -0.01


@pytest.mark.parametrize(
    ("rate", "cumulative"),
    [
        (lambda t: 0.01 + t, lambda t: 0.01 * t + t**2 / 2),
        (lambda t: 2.0 * (t > 300), lambda t: 2 * np.maximum(t - 300, 0)),
        (lambda t: jnp.maximum(t - 40, 0) ** 2, lambda t: np.maximum(t - 40, 0) ** 3 / 3),
        (
            lambda t: 0.2 * (1 + jnp.sin(2 * np.pi * t)),
            lambda t: 0.2 * (t + np.sin(np.pi * t) ** 2 / np.pi),
        ),
        (
            lambda t: 500.0 * (t % 7 > 6.999),
            lambda t: 0.5 * (t // 7) + 500 * np.maximum(t % 7 - 6.999, 0),
        ),
        (
            lambda t: jnp.array([0, 0.3, 2])[jnp.minimum(t, 2).astype(int)],
            lambda t: np.interp(t, [1, 2, 102], [0, 0.3, 200.3]),
        ),
        (
            lambda t: jnp.array([0, 10, 0, 1])[jnp.searchsorted(jnp.array([300.4, 300.5, 400]), t)],
            lambda t: np.interp(t, [300.4, 300.5, 400, 500], [0, 1, 1, 101]),
        ),
    ],
    ids=["rising", "zero at first", "kinked", "daily wave", "weekly pulse", "looked up", "sought"],
)
def test_one_persons_wait_follows_a_varying_hazard(rate, cumulative):
    model = Process([lambda t, x: rate(t)], DECAY, [[1, 0]], 1)
    events = model.sample(10_000, seed=2)
    waits = np.asarray(events.time[:, 0])
    assert stats.kstest(cumulative(waits), "expon").pvalue > 1e-3
    some = jax.tree.map(lambda x: x[:20], events)
    expected = np.log(rate(waits[:20])) - cumulative(waits[:20])
    np.testing.assert_allclose(model.log_prob(some), expected, rtol=1e-8, atol=1e-9)


def test_a_hazard_that_fades_away_may_never_strike():
    events = Process([lambda t, x: jnp.exp(-t)], DECAY, [[1, 0]], 1).sample(2000, seed=0)
    assert_mean(events.time[:, 0] == np.inf, np.exp(-1))


def test_an_end_time_adds_the_chance_that_nothing_more_happened():
    hazards = [0.4 * 4 * 2 / 6 + 0.4, 0.4 * 3 * 3 / 6 + 0.6, 0.4 * 3 * 2 / 6 + 0.4]
    without = np.log(0.4 * 8 / 6 * 0.6) - 0.5 * hazards[0] - hazards[1]
    assert sir().log_prob(EVENTS) == pytest.approx(without)
    assert sir(steps=2, end_time=4).log_prob(EVENTS) == pytest.approx(without - 2.5 * hazards[2])
    assert sir(end_time=4).log_prob(EventList([], [], [])) == pytest.approx(-4 * hazards[0])
    assert sir().log_prob(EventList([np.inf], [2], [2147483647])) == 0


def test_truncated_says_whether_another_event_was_due():
    def draws(steps, **more):
        return Process([lambda t, x: 1.0], DECAY, [[5, 0]], steps, **more).sample(5000, seed=0)

    assert draws(4).truncated.all()
    assert not draws(5).truncated.any()
    assert_mean(draws(2, end_time=1).truncated, stats.binom.sf(2, 5, -np.expm1(-1)))
    np.testing.assert_array_equal(draws(4).time, draws(5).time[:, :4])
    assert_law((draws(None, end_time=1).time < np.inf).sum(axis=1), stats.binom(5, -np.expm1(-1)))


def test_lists_have_gemlibs_padding_and_unpack_and_slice_as_its_do():
    events = sir().sample((2, 3), seed=4)
    time, transition, unit = events
    assert (time.shape, transition.dtype, unit.dtype) == ((2, 3, 20), np.int32, np.int32)
    assert (time[..., -1] == np.inf).all()
    assert (transition[time == np.inf] == 2).all()
    assert (unit[time == np.inf] == 2147483647).all()
    assert sir().compute_state(events).shape == (2, 3, 20, 2, 3)
    trimmed = jax.tree.map(lambda x: x[0, 0, : (time[0, 0] < np.inf).sum()], events)
    assert sir().log_prob(trimmed) == pytest.approx(sir().log_prob(events)[0, 0])


def test_the_state_is_found_at_any_times_that_a_list_reaches():
    infected = sir(end_time=4).state_at(EVENTS, [1.5, 0, 4, 0.5, 0.4, 5, -1])[:, 0, 1]
    np.testing.assert_array_equal(infected, [2, 2, 2, 3, 2, np.nan, np.nan])
    cut = sir(steps=1).sample(seed=0)
    assert list(np.isnan(sir().state_at(cut, cut.time[0] + np.array([0, 1e-6]))[:, 0, 0])) == [0, 1]


def test_events_go_to_a_table_and_come_back(tmp_path):
    table = sir().to_dataframe(events := sir().sample(3, seed=5))
    assert list(table) == ["draw", "time", "transition", "unit"]
    assert len(table) == (events.time < np.inf).sum()
    table.query("draw == 1")[::-1].to_csv(tmp_path / "events.csv", index=False)
    for column, own in zip(sir().from_dataframe(tmp_path / "events.csv"), events, strict=True):
        np.testing.assert_allclose(column, own[1], rtol=1e-14)
    assert "several draws" in refusal(sir().from_dataframe, table)


def test_an_impossible_history_scores_minus_infinity_whatever_follows():
    assert sir().log_prob(EventList([1, 2, 3], [1, 0, 0], [1, 1, 0])) == -np.inf
    assert sir().log_prob(EventList([1, 2, 3, 4], [1, 1, 1, 0], [0, 0, 0, 0])) == -np.inf


@pytest.mark.parametrize("differentiate", [jax.grad, jax.jacfwd])
def test_the_gradient_in_the_time_of_a_switch_is_its_closed_form(differentiate):
    def score(day, early):
        rates = [lambda t, x: jnp.where(t / 7 < day / 7, early, 0.5)]
        return Process(rates, DECAY, [[3, 0]], 1, end_time=9).log_prob(EventList([1.0], [0], [0]))

    gradient = differentiate(score, (0, 1))(4.0, 0.2)
    np.testing.assert_allclose(gradient, [2 * (0.5 - 0.2), 1 / 0.2 - 3 - 2 * 3], rtol=1e-8)


def test_it_is_built_and_drawn_under_jit_and_vmap_and_compiles_once(compilations):
    draw = jax.jit(jax.vmap(lambda beta: sir(beta).sample(seed=jax.random.PRNGKey(6)).time))
    np.testing.assert_allclose(
        draw(np.array([0.1, 0.9]))[1], sir(0.9).sample(seed=jax.random.key(6)).time
    )
    sir().log_prob(sir().sample(seed=0))
    compilations.clear()
    assert np.isfinite(sir(0.3, 0.5).log_prob(sir(0.6).sample(seed=1)))
    assert not compilations


@pytest.mark.parametrize(
    ("column", "values", "message"),
    [
        ("time", [2, 1], "row 1 (transition 1, unit 0, t = 1): is earlier than the row before"),
        ("time", [np.inf, 1], "is earlier than the row before"),
        ("time", [np.nan, 1], "row 0 (transition 0, unit 0, t = nan): is not at or after"),
        ("time", [-1, 1], "is not at or after the initial time"),
        ("time", [1, 5], "is after end_time"),
        ("transition", [0, 2], "names no transition"),
        ("unit", [-1, 0], "names no unit"),
        ("unit", [0, 0.5], "names no unit"),
    ],
)
def test_a_malformed_list_is_named_and_under_jit_gives_nan(column, values, message):
    columns = {
        name: np.array(x, float) for name, x in (vars(EVENTS) | {column: values}).items() if x
    }
    assert message in refusal(sir(end_time=4).log_prob, EventList(**columns))
    assert np.isnan(jax.jit(sir(end_time=4).log_prob)(EventList(**columns)))


@pytest.mark.parametrize(
    ("rate", "time"),
    [
        (lambda t: np.nan, "0"),
        (lambda t: -1e-9, "0"),
        (lambda t: 1e-9 * (1 - t), "1"),
        (lambda t: jnp.where(t < 1, 0, -1), "1"),
    ],
)
def test_an_invalid_rate_is_named_and_under_jit_gives_nan(rate, time):
    rates = [lambda t, x: jnp.array([0, rate(t)])]
    model = Process(rates, DECAY, [[2, 0], [2, 0]], 5, end_time=3)
    nothing = EventList(np.array([np.inf]), np.array([1]), np.array([0]))
    for message in [refusal(model.sample, seed=0), refusal(model.log_prob, nothing)]:
        assert message.startswith(f"the rate of transition 0, unit 1, t = {time}")
    assert np.isnan(jax.jit(lambda: model.sample(seed=0).time)()).all()
    assert np.isnan(jax.jit(model.log_prob)(nothing))


def test_an_invalid_rate_is_named_in_a_run_that_ends_at_time_zero():
    model = Process([lambda t, x: jnp.where(t >= -2, -1, 0.1)], DECAY, [[3, 0]], 5, -5, end_time=0)
    message = refusal(model.log_prob, EventList([-4], [0], [0]))
    assert message.startswith("the rate of transition 0, unit 0, t = -2: is -1")


def test_a_rate_that_would_be_invalid_only_after_the_last_event_does_no_harm():
    model = Process([lambda t, x: 50 * (1 - t / 2)], DECAY, [[1, 0]], 3, end_time=1.9)
    assert (model.sample(50, seed=0).time[:, 0] < 1).all()


def test_the_gradient_in_a_shape_is_right_where_the_hazard_is_flat():
    def score(k):
        model = Process([lambda t, x: k * t ** (k - 1)], DECAY, [[1, 0]], 1)
        return model.log_prob(EventList([2.0], [0], [0]))

    assert float(jax.jacfwd(score)(1.0)) == pytest.approx(1 - np.log(2), rel=1e-6)


def test_switches_that_fall_together_each_have_their_own_gradient():
    def score(days, knot):
        def rate(t, x):
            daily = jnp.ones(30)[t.astype(int)] * (t % 5 < 7)
            sought = jnp.array([0.3, 0])[jnp.searchsorted(knot, t)]
            return daily * jnp.where(t < days, 0.1, 0.02) + sought

        model = Process([rate], DECAY, [[10, 0], [20, 0]], 2, end_time=20)
        return model.log_prob(EventList([3.0, 15.0], [0, 0], [0, 1]))

    slopes = jax.jacfwd(score, (0, 1))(jnp.array([10.0, 10.0]), jnp.array([10.0]))
    np.testing.assert_allclose(np.hstack(slopes), [-0.08 * 9, -0.08 * 20, -0.3 * 29])


def test_a_table_keeps_a_list_truncated_or_empty():
    model = sir(steps=3, end_time=30)
    events = model.sample(seed=1)
    assert events.truncated
    assert model.log_prob(model.from_dataframe(events.to_dataframe())) == model.log_prob(events)
    assert EventList([], [], []).to_dataframe().shape == (0, 3)
    assert (len(events), events._replace(unit=7)[2], [*events._asdict()][1]) == (3, 7, "transition")


def test_a_rate_may_divide_by_the_living_until_there_are_none():
    rates = [lambda t, x: 50 * x[:, 1] / x[:, :2].sum(axis=1), lambda t, x: 0.1]
    model = Process(rates, SIR_INCIDENCE, [[3, 2, 0]], 20)
    assert model.compute_state(model.sample(seed=1))[-1].tolist() == [[0, 0, 5]]


def test_one_rate_of_births_serves_each_unit_apart():
    law = Process([lambda t, x: 5.0], [[1]], [[0], [0]], 60, end_time=1)
    lists = law.sample(2000, seed=1)
    assert_law((lists.unit == 1).sum(axis=1), stats.poisson(5))
    expected = (lists.time < np.inf).sum(axis=1) * np.log(5) - 10
    np.testing.assert_allclose(law.log_prob(lists), expected)


@pytest.mark.parametrize("shape", [(), (0,), (1,), (3,)])
def test_a_full_list_is_cut_before_a_rate_that_turns_invalid_later(shape):
    rates = [lambda t, x: jnp.where(x[:, 1] < 5, 1.0, -1.0)]
    process = Process(rates, [[-1], [1]], np.array([[9.0, 0]]), num_steps=4)
    events = process.sample(shape, seed=1)
    assert np.all(events.truncated)
    assert np.isfinite(events.time).all()


@pytest.mark.parametrize("drift", [0, 0.5])
def test_a_list_is_the_same_alone_and_among_others_that_end_at_other_times(drift):
    rates = [lambda t, x: 0.5 + drift * jnp.sin(t) if drift else 0.5]
    process = Process(rates, [[-1], [1]], np.array([[9.0, 0]]), num_steps=6, end_time=2.0)
    draw, keys = lambda key: process.sample(seed=key), jax.random.split(jax.random.key(1), 12)
    together = jax.vmap(draw)(keys)
    assert 0 < together.truncated.sum() < len(keys)
    for index, key in enumerate(keys):
        np.testing.assert_allclose(draw(key).time, together.time[index], rtol=1e-12)
