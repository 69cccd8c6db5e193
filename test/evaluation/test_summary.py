from underwater_depth_restore.evaluation.summary import group_comparable_rows, is_best

METHODS = [("model", "all"), ("model", "0"), ("nearest", "all"), ("external", ""), ("recorded", "")]


def get_groups(**columns):
    rows = [{"method": method, "priors": priors, **columns} for method, priors in METHODS]
    return [[row["method"] for row in group] for group in group_comparable_rows(rows)]


def test_rows_are_grouped_by_prior_count():
    assert get_groups(cap_m="10") == [["model", "nearest"], ["model", "external"], ["recorded"]]
    assert get_groups() == [["model", "nearest"], ["model", "external", "recorded"]]


def test_best_coverage_is_nearest_to_gaussian():
    group = [{"within_2_sigma": value} for value in (0.5, 0.94, 1.0)]
    assert [is_best(row, "within_2_sigma", group) for row in group] == [False, True, False]
