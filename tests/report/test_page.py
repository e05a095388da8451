import csv
import json
import re
from dataclasses import replace
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
import torch
from samples import COLORS, sample_blobs, write_color_images

from gda import DomainAdapter
from gda.data import Domain, Task, read_domain
from gda.errors import InputError
from gda.report import gallery, write_report

NAMES = np.array(["<script>alert(1)</script>", "$x^$", '"><img src=x>', "=1+1"])


class Page(HTMLParser):
    def __init__(self, directory):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed((directory / "report.html").read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, text):
        self.text += text

    def get_values(self, attribute):
        return [attributes[attribute] for _, attributes in self.tags if attribute in attributes]


def make_vector_domain(row_count, **options):
    X, y = sample_blobs(row_count, classes=len(NAMES), **options)
    return Domain.of_rows(X, NAMES[y].tolist())


def fit_models(task, **options):
    model = DomainAdapter(**{"steps": 40, **options}).fit(task.source, X_target=task.target)
    return model, model.source_only().fit(task.source)


def read_suggestions(directory):
    with (directory / "to_label.csv").open(newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture(scope="module")
def task():
    return Task(make_vector_domain(80), make_vector_domain(60, shift=0.5, seed=1))


@pytest.fixture(scope="module")
def models(task):
    return fit_models(task)


def replace_target_labels(task, labels):
    return replace(task, target=replace(task.target, labels=labels))


def test_page_is_self_contained_and_escapes_class_names(tmp_path, task, models):
    write_report(tmp_path, task, *models)
    page = Page(tmp_path)
    assert all(name in page.text for name in NAMES)
    assert not {"script", "img", "link"} & {tag for tag, _ in page.tags}
    assert {link[1:] for link in page.get_values("href")} <= set(page.get_values("id"))


@pytest.mark.slow
def test_labels_add_measured_scores_and_change_no_estimate(tmp_path, task, models):
    unlabeled, mislabeled = (
        replace_target_labels(task, [None] * 60),
        replace_target_labels(task, np.roll(task.target.labels, 1)),
    )
    metrics = write_report(tmp_path / "unlabeled", unlabeled, *models)
    assert write_report(tmp_path / "mislabeled", mislabeled, *models) == json.loads(
        json.dumps(metrics)
    )
    assert read_suggestions(tmp_path / "unlabeled") == read_suggestions(tmp_path / "mislabeled")
    assert metrics["target_classes"] == sorted(NAMES)
    assert "look reliable" in Page(tmp_path / "unlabeled").text
    assert "measured" not in Page(tmp_path / "unlabeled").get_values("id")
    assert "Do not rely" in Page(tmp_path / "mislabeled").text


@pytest.mark.slow
def test_a_few_labels_are_scored_but_do_not_determine_the_grade(tmp_path, task, models):
    labels = [*NAMES[[0, 1, 2, 0]], "other_class", *[None] * 55]
    write_report(tmp_path, replace_target_labels(task, labels), *models)
    text = Page(tmp_path).text
    assert "On 4 labelled samples of the target, accuracy is 75.0%" in text
    assert "other_class" in text
    assert "look reliable" in text


@pytest.mark.slow
def test_a_test_set_is_scored_instead_of_the_target(tmp_path, task, models):
    write_report(tmp_path, replace(task, test=make_vector_domain(36, seed=2)), *models)
    assert "On 36 labelled samples of the held-out test set" in Page(tmp_path).text


@pytest.mark.slow
def test_vectors_are_suggested_by_row_number_two_for_each_class(tmp_path, task, models):
    write_report(tmp_path, task, *models)
    rows = read_suggestions(tmp_path)
    assert len({int(row["path"]) for row in rows}) == 2 * len(NAMES)
    assert {row["label"] for row in rows} == {""}


def test_rejected_samples_are_unknown_throughout_the_report(tmp_path, task, models):
    labels = np.array(task.target.labels)
    assert (models[0].transduction_ == labels).all()
    rejected = labels == NAMES[0]
    rejected[np.flatnonzero(labels == NAMES[1])[:3]] = True
    metrics = write_report(tmp_path, task, *models, rejected=rejected)
    assert metrics["novel_share"] == 18 / 60
    assert metrics["target_classes"] == sorted(NAMES[1:])

    page = Page(tmp_path)
    text = " ".join(page.text.split())
    assert "18 of 60 are labelled unknown" in text
    assert "On 60 labelled samples of the target, accuracy is 70.0%" in text
    assert f"{NAMES[0]} as unknown: 15" in text
    assert f"{NAMES[1]} 12 · 20.0%" in text
    assert "Rejected as unknown: 18" in text
    assert "unknown, group 1 15 · 25.0%" in text
    assert f"Never predicted (1) {NAMES[0]}" in text
    assert "lowered accuracy" not in text

    matches = (re.fullmatch(r"row (\d+): (.*), \d+%", title) for title in page.get_values("title"))
    displayed = [match.groups() for match in matches if match]
    suggested = [(row["path"], row["predicted"]) for row in read_suggestions(tmp_path)]
    expected = np.where(rejected, "unknown", labels)
    assert displayed
    assert all(
        label.partition(",")[0] == expected[int(index)] for index, label in displayed + suggested
    )


@pytest.mark.slow
def test_rejecting_every_sample_detects_no_class(tmp_path, task, models):
    metrics = write_report(tmp_path, task, *models, rejected=np.ones(60, bool))
    assert (metrics["target_classes"], metrics["estimated_accuracy"]) == ([], 0)
    assert "Do not rely" in Page(tmp_path).text


@pytest.mark.slow
def test_rejected_refers_to_the_test_set_if_there_is_one(tmp_path, task, models):
    task = replace(task, test=make_vector_domain(36, seed=2))
    write_report(tmp_path, task, *models, rejected=np.arange(36) < 9)
    assert "held-out test set, accuracy is 75.0%" in Page(tmp_path).text
    with pytest.raises(InputError, match=r"rejected must have shape \[36\], got \[60\]"):
        write_report(tmp_path, task, *models, rejected=np.zeros(60, bool))


@pytest.mark.slow
def test_a_model_that_is_its_own_baseline_claims_no_adaptation(tmp_path, task):
    model, _ = fit_models(task, method="source_only")
    write_report(tmp_path, task, model, model)
    assert "Nothing was adapted" in Page(tmp_path).text


@pytest.mark.slow
def test_a_target_with_unknown_classes_is_not_graded_reliable(tmp_path):
    (X, y), (target, _) = (
        sample_blobs(120, classes=6, dims=64),
        sample_blobs(120, classes=6, dims=64, seed=1),
    )
    task = Task(Domain.of_rows(X[y < 4], map(str, y[y < 4])), Domain.of_rows(target, [None] * 120))
    assert write_report(tmp_path, task, *fit_models(task))["novel_share"] == pytest.approx(
        1 / 3, abs=0.05
    )
    assert "may hold classes that the source lacks" in Page(tmp_path).text


@pytest.mark.parametrize(
    ("source_count", "target_count", "scale"), [(4, 2, 1), (4, 40, 1), (80, 40, 0)]
)
def test_tiny_or_constant_domains_give_finite_metrics(tmp_path, source_count, target_count, scale):
    source, target = (
        make_vector_domain(source_count, dims=1),
        make_vector_domain(target_count, dims=1, seed=1),
    )
    task = Task(*(replace(domain, samples=scale * domain.samples) for domain in (source, target)))
    metrics = write_report(tmp_path, task, *fit_models(task))
    assert json.dumps(metrics, allow_nan=False)
    assert metrics["estimated_accuracy"] <= (
        1 if scale else 0.5
    )  # Constant features tie every class.


def test_one_sample_gets_a_page_but_no_grade_or_distance(tmp_path, task):
    task = replace(task, target=task.target.take([0]))
    metrics = write_report(tmp_path, task, *fit_models(task))
    assert metrics["target_classes"] == [NAMES[0]]
    assert metrics["a_distance"] is None
    assert "too small to assess" in Page(tmp_path).text


@pytest.mark.slow
def test_partly_labeled_suggestions_are_readable_from_any_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    source = read_domain(write_color_images(Path("source")))
    task = Task(source, read_domain(write_color_images(Path("target"), brightness=3, seed=1)))
    write_report(Path("run"), task, *fit_models(task, backbone="digits_cnn", finetune=False))
    thumbnails = Page(Path("run")).get_values("src")
    assert len(thumbnails) == len(task.target) + len(read_suggestions(Path("run")))
    assert all(thumbnail.startswith("data:image/") for thumbnail in thumbnails)

    moved_path = tmp_path / "far" / "away" / "labels.csv"
    moved_path.parent.mkdir(parents=True)
    moved_path.write_text(Path("run/to_label.csv").read_text().replace(".png,,", ".png,red,", 1))
    monkeypatch.chdir(moved_path.parent)
    labeled = read_domain(moved_path, classes=[*COLORS]).labeled()
    assert labeled.labels == ["red"]
    assert labeled.samples[0].samefile(read_suggestions(tmp_path / "run")[0]["path"])


@pytest.mark.slow
def test_thumbnail_count_is_bounded(tmp_path, monkeypatch):
    monkeypatch.setattr(gallery, "MAX_EXAMPLES", 4)
    monkeypatch.setattr(gallery, "MAX_SUGGESTIONS", 1)
    images = torch.randint(256, (40, 1, 8, 8), generator=torch.Generator().manual_seed(0)).byte()
    domain = Domain.of_rows(images, "ab" * 20)
    task = Task(domain, domain)
    write_report(tmp_path, task, *fit_models(task, method="dann", backbone="digits_cnn", steps=2))
    assert len(Page(tmp_path).get_values("src")) == 5
