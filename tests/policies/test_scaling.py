from queuecast.policies.scaling.by_load import ByLoad
from queuecast.policies.scaling.by_slo import BySlo
from queuecast.policies.scaling.cooldown import Cooldown
from queuecast.policies.scaling.scaler import Usage


def test_a_cooldown_holds_each_peak_for_its_length_within_the_bounds():
    scaler = Cooldown(ByLoad(1), cooldown_s=20, least=1, most=5, at_first=1)
    loads = [9, 3, 0, 0, 0]
    assert [scaler.wanted(Usage(load, 1), 10 * tick) for tick, load in enumerate(loads, 1)] == [5, 5, 3, 1, 1]


def test_misses_cut_the_target_once_until_the_new_replicas_have_started():
    scaler, missing = BySlo(100, attainment=0.9, settle_s=60), Usage(40, 4, ended=100, tight=50, missed=50)
    assert [scaler.wanted(missing, now_s) for now_s in (0, 30, 60)] == [5, 5, 7]  # 40 over 8, 8 and 6.4.


def test_time_to_spare_raises_the_target_only_as_far_as_it_has_been_tried():
    scaler = BySlo(10, attainment=0.9, settle_s=60)
    wanted = [scaler.wanted(Usage(40, 4, ended=100), now_s) for now_s in range(100)]
    assert wanted[-1] == 3
    assert scaler.target_in_flight < 15


def test_misses_from_waiting_for_a_first_replica_teach_nothing():
    scaler = BySlo(10, attainment=0.9, settle_s=60)
    scaler.wanted(Usage(5, 0), 0)
    assert scaler.wanted(Usage(5, 1, ended=30, tight=30, missed=30), 15) == 1
