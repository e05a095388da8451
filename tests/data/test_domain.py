import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from gda.data import (
    Domain,
    class_key,
    find_unlabeled_rows,
    font_digits,
    handwritten_digits,
    unify_spellings,
)
from gda.errors import InputError

LABELS = ["b", None, "a"]


@pytest.mark.parametrize(
    "domain",
    [
        Domain.of_files(zip("012", LABELS, strict=True)),
        Domain.of_rows(np.eye(3, dtype=np.float32), LABELS),
        Domain.of_rows(torch.arange(3, dtype=torch.uint8).view(3, 1, 1, 1), LABELS),
    ],
)
def test_samples_names_and_labels_stay_together(domain):
    subset = domain.take(torch.tensor([2, 0]))
    assert (subset.names, subset.labels) == (["2", "0"], ["a", "b"])
    assert str(subset.samples[0]) == str(domain.samples[2])
    assert domain.labeled().names == ["0", "2"]
    assert len(domain.take([]).samples) == 0
    concatenated = Domain.concatenate([domain, subset])
    assert (len(concatenated.samples), concatenated.labels) == (5, [*LABELS, "a", "b"])


def test_concatenation_unifies_spellings_and_requires_equal_shapes():
    first = Domain.of_rows(np.ones((1, 2)), ["Back Pack"])
    second = Domain.of_rows(np.ones((1, 2)), ["back_pack"])
    assert Domain.concatenate([first, second]).classes == ["Back Pack"]
    with pytest.raises(InputError, match="vectors of 2 and vectors of 3"):
        Domain.concatenate([first, Domain.of_rows(np.ones((1, 3)), ["a"])])


@pytest.mark.parametrize(
    "names",
    [("Back Pack", "back_pack", "BACK-PACK", "backpack"), ("7", "07", "7.0", "7.000e+00")],
)
def test_spellings_of_one_class(names):
    assert len(set(map(class_key, names))) == 1


def test_different_classes_have_different_keys():
    names = ["1", "-1", "10", "1.5", "15", "1_11", "11_1", "C", "C++", "C#", "A+", "A-", "é", "e"]
    assert len(set(map(class_key, names))) == len(names)


NAMES = st.text("aAb_ ", min_size=1, max_size=2)


@given(st.lists(st.none() | NAMES), st.lists(NAMES, unique_by=class_key))
def test_unify_spellings_keeps_keys_and_merges_no_labels(labels, classes):
    unified = unify_spellings(labels, classes)
    assert len(set(unified)) == len(set(labels))
    for before, after in zip(labels, unified, strict=True):
        assert after is None if before is None else class_key(before) == class_key(after)


def test_a_label_that_matches_two_classes_is_rejected():
    assert unify_spellings(["a", "B"], ["A", "a", "b"]) == ["a", "b"]
    with pytest.raises(InputError, match=r"'AB' matches the classes \['Ab', 'ab'\]"):
        unify_spellings(["AB"], ["Ab", "ab"])


@pytest.mark.parametrize(
    ("labels", "classes", "expected_rows"),
    [
        (["cat", None, "", float("nan"), pd.NA, "NA", "None"], None, [1, 2, 3, 4]),
        (np.array([0, np.nan, 1], np.float32), None, [1]),
        (pd.Series(["a", None], dtype="string", index=[7, 3]), None, [1]),
        (torch.tensor([0, -1, 1, 2]), None, [1]),
        ([0.0, -1.0, 2.0], None, [1]),
        (["0", "-1", "1", "2"], None, [1]),
        (["cat", -1, "dog"], None, [1]),
        ([-1, -1], None, [0, 1]),
        ([-1, 1], None, []),
        ([-1, 0, 1, None], None, [3]),
        ([-2, -1, 0, 1, 2], None, []),
        ([-1, 1], np.array([0, 1]), [0]),
        ([-1, 2], np.array([-1.0, 2.0]), []),
        ([], None, []),
    ],
)
def test_find_unlabeled_rows(labels, classes, expected_rows):
    mask = find_unlabeled_rows(labels, classes)
    assert (mask.dtype, mask.shape) == (bool, (len(labels),))
    assert np.flatnonzero(mask).tolist() == expected_rows


@pytest.mark.slow
def test_font_digits_are_seeded_and_resemble_handwritten_digits():
    printed, handwritten = font_digits(20, seed=0), handwritten_digits()
    assert torch.equal(printed.samples, font_digits(20, seed=0).samples)
    assert not torch.equal(printed.samples, font_digits(20, seed=1).samples)
    assert (printed.samples.shape, printed.samples.dtype) == ((200, 1, 16, 16), torch.uint8)
    assert handwritten.samples.shape == (1797, 1, 16, 16)
    assert printed.classes == handwritten.classes == list("0123456789")
    nearest = torch.cdist(*(d.samples.flatten(1).float() for d in (handwritten, printed))).argmin(1)
    assert np.mean(np.array(printed.labels)[nearest] == handwritten.labels) > 0.4
