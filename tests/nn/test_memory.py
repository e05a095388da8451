import pytest
import torch

from gda.nn import MemoryBank
from gda.nn.memory import MovingCalibration

T = torch.tensor


def test_entries_start_as_given_and_then_move_by_beta():
    bank = MemoryBank(2, 2, 2, beta=0.7)
    bank.write(T([1]), T([[5.0, 0.0]]), T([[1.0, 0.0]]))
    assert bank.scores.tolist() == [[0, 0], [1, 0]]
    bank.write(T([1]), T([[0.0, 2.0]]), T([[0.0, 1.0]]))
    assert bank.scores[1].tolist() == pytest.approx([0.3, 0.7])
    assert bank.features[1].tolist() == pytest.approx([0.3 / 0.58**0.5, 0.7 / 0.58**0.5])


def test_a_sample_twice_in_a_batch_is_averaged():
    bank = MemoryBank(1, 2, 2)
    bank.write(T([0, 0]), torch.eye(2), torch.eye(2))
    assert bank.scores.tolist() == [[0.5, 0.5]]


def test_unwritten_entries_neither_vote_nor_displace_distant_entries():
    bank = MemoryBank(9, 2, 2)
    assert not bank.vote(T([0]), T([[1.0, 0.0]]), k=3).any()
    bank.write(T([0, 8]), T([[1.0, 0.0], [-1.0, 0.0]]), torch.eye(2))
    assert bank.vote(T([0]), T([[1.0, 0.0]]), k=1).tolist() == [[0, 1]]


def test_calibration_compares_the_moving_means_of_confidence_and_accuracy():
    calibration = MovingCalibration(smoothing=0.1)
    assert calibration() == 1
    logits = T([[0.4, 0.3, 0.3], [0.2, 0.6, 0.2]]).log()
    calibration.update(logits, T([0, 1]))
    assert calibration().item() == pytest.approx((0.5 / 0.72) ** 4)
    calibration.update(logits, T([0, 2]))
    accuracy = 0.9 * 1 + 0.1 * 0.5
    assert calibration().item() == pytest.approx((0.5 / (0.72 * accuracy)) ** 4)


@pytest.mark.parametrize("labels", [[0, 2], [2, 2]])
def test_calibration_is_1_for_a_classifier_that_is_as_confident_as_it_is_accurate(labels):
    calibration = MovingCalibration(smoothing=0.1)
    calibration.update(T([[0.4, 0.3, 0.3], [0.2, 0.6, 0.2]]).log(), T(labels))
    assert calibration() == 1


def test_calibration_is_low_at_chance_level_and_ignores_an_empty_batch():
    calibration = MovingCalibration(smoothing=0.1)
    calibration.update(torch.zeros(20, 20), torch.arange(20))
    calibration.update(torch.zeros(0, 20), torch.arange(0))
    assert calibration().item() == pytest.approx((0.05 / 0.25) ** 4)
