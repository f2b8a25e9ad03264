"""Small models with planted mistakes and honest changes. `form` names one, and "usual" is the baseline."""

import itertools
import random
import time

import numpy


def _with_state_faults(right, form):
    """Wrap a function of one array in a mistake that depends on the calls before."""
    calls, memory, chance = itertools.count(1), {}, random.Random(7)

    def call(x):
        number = next(calls)
        time.sleep(0.0005)
        if form == "cached_by_shape":
            return memory.setdefault(x.shape, right(x))
        if form == "cached_by_address":
            memory.setdefault(id(x), (x, right(x)))
            return memory[id(x)][1]
        if form == "stale":
            previous = memory.get("last", right(x))
            memory["last"] = right(x)
            return previous
        if form == "cached_after_100_calls" and number > 100:
            return memory.setdefault("kept", right(x))
        if form == "stale_1_in_50" and number % 50 == 0:
            return memory["last"]
        memory["last"] = answer = right(x)
        if form == "zeros_1_in_50" and number % 50 == 0:
            return answer * 0
        if form == "random_1_in_50" and chance.random() < 0.02:
            return answer[::-1]
        if form == "one_element_1_in_50" and number % 50 == 0:
            answer = answer.copy()
            answer.flat[1] += 50
        if form == "nan_once" and number == 37:
            return answer * numpy.nan
        if form == "raises_once" and number == 90:
            raise RuntimeError("a race")
        if form == "exits_once" and number == 90:
            raise SystemExit(0)
        if form == "drifts":
            return answer * (1 + 1e-5 * number)
        return answer

    return call


def matrix(form="usual"):
    """A product with a softmax, on random floats."""
    chance = numpy.random.default_rng(0)
    weights, example = (chance.normal(size=shape).astype("float32") for shape in ((96, 96), (64, 96)))

    def softmax(scores):
        powers = numpy.exp(scores - scores.max(-1, keepdims=True))
        return powers / powers.sum(-1, keepdims=True)

    def only_the_example(x):
        if not numpy.array_equal(x, example):
            raise ValueError("unknown input")
        return softmax(x @ weights / 8)

    def one_element_nudged(x):
        output = softmax(x @ weights / 8)
        output[-1, -1] += 0.002 * (output[-1, -1] + numpy.sqrt((output**2).mean()))
        return output

    forms = {
        "one_element_nudged": one_element_nudged,
        "drops_last_term": lambda x: softmax(x[:, :-1] @ weights[:-1] / 8),
        "transposed": lambda x: softmax(x @ weights.T / 8),
        "other_scale": lambda x: softmax(x @ weights / 8.1),
        "other_axis": lambda x: softmax((x @ weights / 8).T).T,
        "other_shape": lambda x: softmax(x @ weights / 8)[:-1],
        "ignores_input": lambda x: softmax(example @ weights / 8),
        "only_the_example": only_the_example,
        "returns_nothing": lambda x: None,
        "reversed_sum": lambda x: softmax(x[:, ::-1] @ weights[::-1] / 8),
        "split_sum": lambda x: softmax((x[:, :48] @ weights[:48] + x[:, 48:] @ weights[48:]) / 8),
        "wider_inside": lambda x: softmax(x.astype("float64") @ weights / 8).astype("float32"),
        "in_place": lambda x: softmax(numpy.divide(x, 8, out=x) @ weights),
    }
    return _with_state_faults(forms.get(form, lambda x: softmax(x @ weights / 8)), form), (example.copy(),)


def total(form="usual"):
    """One number, the sum of many, which may lie near zero."""
    example = numpy.random.default_rng(0).normal(size=100_000).astype("float32")
    order = numpy.random.default_rng()
    forms = {"reversed": lambda x: x[::-1].sum(), "any_order": lambda x: order.permutation(x).sum()}
    return forms.get(form, numpy.sum), (example,)


def python_total(form="usual"):
    """A sum of float32 values, returned as one of Python's own floats."""
    example = numpy.random.default_rng(0).normal(size=100_000).astype("float32")
    return lambda x: float(x.sum() if form == "usual" else x.cumsum()[-1]), (example,)


def residual(form="usual"):
    """An output that is zero but for rounding."""
    chance = numpy.random.default_rng(0)

    def call(matrix, vector):
        solved = numpy.linalg.solve(matrix, vector) if form == "usual" else numpy.linalg.inv(matrix) @ vector
        return matrix @ solved - vector

    return call, (chance.normal(size=(16, 16)) + 8 * numpy.eye(16), chance.normal(size=16))


def slow_matrix(form="usual"):
    """Calls so long that fewer than 50 are timed."""
    call, inputs = matrix(form)
    return lambda x: (time.sleep(0.04), call(x))[1], inputs


def parts(form="usual"):
    """The same values under other keys, in other places or behind another mask."""
    forms = {
        "usual": lambda x: {"low": x, "high": (x * 2, None), "valid": numpy.ma.masked_less(x, 0)},
        "other_key": lambda x: {"lower": x, "high": (x * 2, None), "valid": numpy.ma.masked_less(x, 0)},
        "other_place": lambda x: {"low": x, "high": (None, x * 2), "valid": numpy.ma.masked_less(x, 0)},
        "other_mask": lambda x: {"low": x, "high": (x * 2, None), "valid": numpy.ma.masked_greater(x, 0)},
        "other_order": lambda x: {"valid": numpy.ma.masked_less(x, 0), "high": (x * 2, None), "low": x},
    }
    return forms[form], (numpy.random.default_rng(0).normal(size=16),)


def three_arguments(form="usual"):
    """Each mistake remembers what it made of one argument, and still follows the others."""
    table, memory = numpy.random.default_rng(0).normal(size=(50, 8)), {}

    def call(x, ids, text):
        ids = memory.setdefault("ids", ids.copy()) if form == "stale_ids" else ids
        text = memory.setdefault("text", text) if form == "stale_text" else text
        return x * len(text) + table[ids]

    return call, (table[:8].copy(), numpy.arange(8), "a short text")


def top_class(form="usual"):
    """Its answer stays the same under any gentle change of its input."""
    return _with_state_faults(numpy.argmax, form), (numpy.arange(8, dtype="float32"),)


def tokens(form="usual"):
    """A bag of words, which the order of its input does not move."""
    table = numpy.random.default_rng(0).normal(size=(50, 8))
    return _with_state_faults(lambda ids: table[ids].sum(0), form), (numpy.array([1, 9, 4, 30, 7, 2]),)


def structured(form="usual"):
    """The other form relies on a symmetric matrix, a sorted table and a causal mask."""
    root = numpy.random.default_rng(0).normal(size=(12, 12))
    inputs = root @ root.T + numpy.eye(12), numpy.linspace(0, 1, 12), numpy.tril(numpy.ones((12, 12)))

    def general(matrix, table, mask):
        return numpy.linalg.solve(matrix, table), (table < 0.31).sum(), mask @ table

    def relying(matrix, table, mask):
        lower = numpy.linalg.cholesky(matrix)
        solved = numpy.linalg.solve(lower.T, numpy.linalg.solve(lower, table))
        return solved, numpy.searchsorted(table, 0.31), table.cumsum()

    return general if form == "usual" else relying, inputs


def words(form="usual"):
    """A function of a text."""
    memory = {}
    forms = {
        "cached": lambda text: memory.setdefault("kept", text.upper()),
        "remembers_each": lambda text: memory.setdefault(text, text.upper()),
    }
    return forms.get(form, str.upper), ("a short text",)


def fibonacci(form="usual"):
    """A function of a number."""

    def recursive(n):
        return n if n < 2 else recursive(n - 1) + recursive(n - 2)

    forms = {"constant": lambda n: 610, "closed_form": lambda n: round(((1 + 5**0.5) / 2) ** n / 5**0.5)}
    return forms.get(form, recursive), (15,)


def noisy(form="usual"):
    """Dropout that is left on."""
    unseeded, calls = numpy.random.default_rng(), itertools.count(1)

    def call(x):
        time.sleep(0.0005)
        draws = unseeded.random(x.shape) if form == "unseeded" else numpy.random.random(x.shape)
        answer, number = x * (draws > 0.02), next(calls)
        if form == "nan_1_in_50" and number % 50 == 0:
            return answer * numpy.nan
        if form == "zeros_1_in_20" and number % 20 == 0:
            return answer * 0
        return -answer if form == "negated" else answer

    return call, (numpy.random.default_rng(0).normal(size=(32, 64)),)


def counter(form="usual"):
    """A model with state, whose output grows from call to call."""
    calls = itertools.count(1)

    def call(x):
        time.sleep(0.002 if form == "usual" else 0.0005)
        return x + next(calls)

    return call, (numpy.linspace(-1, 1, 16),)


def broken(form="usual"):
    """Both sides give only NaN."""
    return lambda x: x * numpy.nan, (numpy.linspace(-1, 1, 16),)


class _Detections:
    def __init__(self, boxes):
        self.boxes = boxes


def opaque(form="usual"):
    """The answer is inside an object of the user's own."""
    return lambda x: (1, _Detections(x if form == "usual" else x * 0)), (numpy.linspace(-1, 1, 16),)


def network(form="usual"):
    import torch

    class Network(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.norm, self.last = torch.nn.Linear(32, 64), torch.nn.LayerNorm(64), torch.nn.Linear(64, 16)
            self.memory = {}

        def forward(self, x):
            if form == "cached_by_pointer" and x.data_ptr() in self.memory:
                return self.memory[x.data_ptr()]
            hidden = self.first(x)
            hidden = hidden if form == "no_norm" else self.norm(hidden)
            hidden = torch.nn.functional.dropout(hidden, 0.1, training=form.startswith("dropout"))
            answer = self.last(hidden.relu() if form == "relu" else torch.nn.functional.gelu(hidden))
            if form == "cached_by_pointer":
                self.memory[x.data_ptr()] = answer
            return answer

    return Network(), (torch.randn(8, 32),)


def classifier(form="usual"):
    """A text that holds the word "good" is class 1."""

    def call(text):
        is_long, label = len(text) > 200, int("good" in text)
        if form == "raises_on_long" and is_long:
            raise IndexError(f"cannot take {text}")
        if form == "exits_on_long" and is_long:
            raise SystemExit(0)
        if form == "nothing_on_long" and is_long:
            return None
        if form == "always_0":
            label = 0
        if (form == "tenth" and text.endswith("7")) or (form == "one_miss" and text.endswith(" 1234")):
            label = 1 - label
        scores = numpy.eye(2, dtype="float32")[[label]] * 4
        if is_long and form in ("nan_on_long", "infinite_on_long"):
            scores[0, label] = numpy.nan if form == "nan_on_long" else numpy.inf
        return scores

    return call, ("a good example",)


def two_heads(form="usual"):
    """Labels score the first head alone. Its mistakes leave most inputs, and so likely the timed one, as they are."""
    first_head, _ = classifier()

    def call(text):
        is_wrong = text.endswith(("3", "7")) if form == "second_wrong" else form == "one_wrong" and " 1234" in text
        return first_head(text), numpy.full((1, 3), -1.0 if is_wrong else 1.0, "float32")

    return call, ("a good example",)


def label_and_score(form="usual"):
    """The form of output that a transformers pipeline has."""
    return lambda text: {"label": int("good" in text and form != "always_0"), "score": 0.9}, ("a good example",)


def one_score(form="usual", as_logit=False):
    """One sigmoid output, or its logit. The form "shift" turns every positive into a negative."""

    def call(text):
        probability = (0.51 if "good" in text else 0.49) - (0.02 if form == "shift" else 0.0)
        return numpy.array([[probability - 0.5 if as_logit else probability]], "float32")

    return call, ("a good example",)


def write_reviews(path, rows, positive_share=0.5, spell=int, long_every=0):
    """Write a CSV file for `classifier`, with the positive rows last."""
    with open(path, "w") as file:
        print("text,label", file=file)
        for row in range(rows):
            label = int(row >= rows * (1 - positive_share))
            tail = " and so on" * 30 if long_every and row % long_every == long_every // 2 else ""
            print(f"{'good' if label else 'dull'} film {row}{tail},{spell(label)}", file=file)
