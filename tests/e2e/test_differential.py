from tests.e2e import differential

RULES = {
    *("NodeCordoned", "Taint", "NodeSelector", "NodeAffinity", "InsufficientResource", "HostPort"),
    *("VolumeAffinity", "VolumeInUse", "VolumeLimit", "UnboundVolume"),
    *("PodAffinity", "PodAntiAffinity", "TopologySpread"),
}


def test_we_never_say_yes_where_the_scheduler_says_no(plane, tmp_path):
    score = differential.compare(plane, tmp_path, seeds=[0, 1])

    print(score)
    assert not score.unsafe
    assert score.both_no.keys() >= RULES
    assert score.both_yes >= 150
    assert score.cautious.total() <= score.both_yes / 4
