import contextlib
import math

import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import refusal

import epiloom

STRATA = {"age": {"levels": ["young", "old"]}, "place": {"levels": ["a", "b", "c"]}}
C = np.array([[1.0, 2], [3, 4]])
PEOPLE = np.array([[1.0, 2, 3], [10, 20, 30]])
W = np.array([5.0, 6, 7])


def stratified(rate):
    return epiloom.Model(
        compartments=["I", "R"],
        strata=STRATA,
        arrays={"C": {"axes": ["age", "age"], "values": C}, "w": {"axes": "place", "values": W}},
        parameters={"risk": {"old": 2, "young": "1 / 2"}, "double": "2 * risk"},
        initial={"I": PEOPLE, "R": 1},
        flows={"entry": {"to": "R", "rate": rate}},
    )


def rate_at_start(formula):
    resolved = stratified(formula).resolved
    return np.broadcast_to(resolved.at_start(3.0).rate(resolved.structure.flows[0]), (2, 3))


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("1 + 2 * 3 ** 2 / 4 - -1", 6.5),
        ("-t % 7 + 2 ** -1", 4.5),
        ("(1 < t <= 3) + 2 * (t != 3) + 4 * (t == 3)", 5),
        ("where(t > 5, 1, 2) + min(4, t, 9) + max(1, 2)", 7),
        ("abs(-2) + floor(2.7) + sqrt(9) + log(exp(2)) + sin(pi / 2) + cos(0)", 11),
        ("N", PEOPLE + 1),
        ("C @ I", C @ PEOPLE),
        ("I @ C", C.T @ PEOPLE),
        ("w @ I", (PEOPLE @ W)[:, None]),
        ("w * double", np.outer([1, 4], W)),
        ("sum(I, age)", PEOPLE.sum(axis=0)),
        ("sum(I, axis='place') / sum(I)", PEOPLE.sum(axis=1, keepdims=True) / 66),
        ({"young": "I", "old": {"a": 1, "b": "t", "c": "w"}}, [[1, 2, 3], [1, 3, 7]]),
        (lambda I, w, t: jnp.sqrt(I) * w + t, np.sqrt(PEOPLE) * W + 3),  # noqa: E741
    ],
)
def test_formulas_agree_with_numpy(formula, expected):
    np.testing.assert_allclose(rate_at_start(formula), np.broadcast_to(expected, (2, 3)))


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("__import__('os').getcwd()", "is not allowed"),
        ("open('x')", "unknown function 'open'"),
        ("I.shape", "is not allowed"),
        ("I[0]", "is not allowed"),
        ("(lambda: 1)()", "is not allowed"),
        ("[t for t in I]", "is not allowed"),
        ("'text'", "is not allowed"),
        ("t ^ 2", "Write a power as x ** y"),
        ("1 if t else 2", "Write where(condition, x, y)"),
        ("0,5", "decimal point"),
        ("1 # + t", "'#' is not allowed"),
        ("1 +", "cannot be read as a formula"),
        ("expp(t)", "Did you mean 'exp'?"),
        ("exp(1, 2)", "exp is used as exp(x)"),
        ("sum(I, ages)", "Did you mean 'age'?"),
        ("C * I", "is a matrix"),
        ("C @ w", "one side does not vary by it"),
        ("count", "cannot depend on count"),
        ("9 ** 9 ** 9 ** 9", "is inf"),
        ("1 - w", "is -4 for place a"),
        ("log(0 - 1)", "is nan"),
        ("-" * 500 + "1", "nests more than 100 deep"),
        ("1+" * 5000 + "1", "is longer than 5000 characters"),
        (lambda t: math.nonsense(t), "the function failed"),
    ],
    ids=lambda value: str(value)[:20].split(" at ")[0] if isinstance(value, str) else "function",
)
def test_a_bad_formula_is_refused_with_its_place(formula, message):
    text = refusal(stratified, formula)
    assert text.startswith("flows.entry.rate: ")
    assert message in text


arithmetic = st.recursive(
    st.sampled_from(["t", "0.5", "2", "7"]),
    lambda inner: st.builds(
        str.format,
        st.sampled_from(
            ["{} + {}", "({} - {})", "{} * {}", "-{} * {}", "max({}, {})", "({} < {})"]
        ),
        inner,
        inner,
    ),
)


@given(arithmetic)
def test_arithmetic_agrees_with_python(text):
    assert rate_at_start(f"abs({text})")[0, 0] == pytest.approx(abs(eval(text, {"t": 3})))


TOKENS = [*"()+-*/%@<,.[]' 01", "**", "==", "I", "C", "w", "t", "N", "sum(", "where(", "age", "1e9"]


@given(st.lists(st.sampled_from(TOKENS), max_size=8).map("".join) | st.text(max_size=20))
def test_any_text_gives_a_model_or_one_clear_error(text):
    with contextlib.suppress(epiloom.InputError):
        assert stratified(text).flows["entry"].rate == text
