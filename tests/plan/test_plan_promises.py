"""The planner's promises, over many shapes of corpus, world sizes, budgets and stopping points."""

import json
from collections import Counter
from itertools import combinations, pairwise
from unittest import mock

import numpy as np
import pytest
import xxhash
from hypothesis import given, settings
from hypothesis import strategies as st

from shardio.errors import CursorError
from shardio.plan import shape
from shardio.plan.budget import Budget, Layout
from shardio.plan.corpus import Corpus
from shardio.plan.cursor import Cursor
from shardio.plan.keys import below, derive_each, uniform
from shardio.plan.lengths import unchanged
from shardio.plan.planner import Planner
from shardio.plan.scale import OverBudget

RATE = 16000
quick = settings(max_examples=120, derandomize=True, deadline=None, database=None)


def corpus_of(samples, shard_cuts, sources=None, weights=None):
    samples, shard_cuts = np.asarray(samples, np.uint32), np.asarray(shard_cuts)
    totals = np.append(0, np.cumsum(samples, dtype=np.int64))[np.append(0, np.cumsum(shard_cuts))]
    sources = np.zeros_like(shard_cuts) if sources is None else np.asarray(sources)
    return Corpus(samples, np.full(len(samples), RATE), shard_cuts, np.diff(totals), sources, weights, "x")


def speech(cuts, seed=0):
    """Lengths from 1 to 21 s, most near the middle."""
    draws = [below(derive_each(seed + k, np.arange(cuts)), 10 * RATE) for k in (0, 1000)]
    return RATE + draws[0] + draws[1]


def speed(samples, rates, keys):
    return samples * (9 + below(keys, 3)) // 10 / rates


def crop(samples, rates, keys):
    return np.maximum(samples * uniform(keys) // 1, 1) / rates


def play(planner, layout, cursor=None):
    """For each remaining step: the cursor before it, and each rank's cuts and durations."""
    stretch, first = planner.resume(cursor or Cursor(), layout)
    steps = []
    for round in range(stretch.round_of(first), stretch.rounds):
        windows = [stretch.window(round, rank) for rank in range(layout.world_size)]
        assert len({len(window.steps) for window in windows}) == 1
        for i in range(max(first - windows[0].first_step, 0), len(windows[0].steps)):
            cuts = [window.cuts[window.steps[i]].tolist() for window in windows]
            durations = [window.durations[window.steps[i]].tolist() for window in windows]
            steps.append((stretch.cursor(windows[0].first_step + i), cuts, durations))
    return steps


def seen(steps):
    return [cut for _, ranks, _ in steps for batch in ranks for cut in batch]


def saved(cursor):
    return Cursor.of(json.loads(json.dumps(cursor.to_dict())))


@st.composite
def planners(draw, mixed=False):
    shard_cuts = draw(
        st.lists(st.integers(1 if mixed else 0, 60), min_size=1 + mixed, max_size=12).filter(any)
    )
    samples = speech(sum(shard_cuts), draw(st.integers(0, 99)))
    kind = draw(st.sampled_from(["speech", "sorted", "equal", "extremes"]))
    samples = {
        "speech": samples,
        "sorted": np.sort(samples),
        "equal": np.full_like(samples, 5 * RATE),
        "extremes": np.where(samples % 3, RATE // 10, 21 * RATE),
    }[kind]
    sources = np.arange(len(shard_cuts)) * 2 // len(shard_cuts) if mixed else None
    weights = draw(st.sampled_from([[1, 1], [3, 1], [1, 9]])) if mixed else None
    resize = draw(st.sampled_from([unchanged, unchanged, speed, crop]))
    corpus = corpus_of(samples, shard_cuts, sources, weights)
    return Planner(corpus, draw(st.integers(0, 9)), draw(st.booleans()), resize)


budgets = st.sampled_from(
    [Budget(), Budget(24), Budget(60), Budget(300.5), Budget(None, 7), Budget(100, 9), Budget(90, None, 15)]
)
layouts = st.builds(Layout, st.integers(1, 9), budgets)


@pytest.fixture(scope="class")
def small_windows():
    """So that small corpora have many rounds."""
    with mock.patch.multiple(shape, WINDOW_BATCHES=8, MIN_WINDOW_CUTS=20, MAX_WINDOW_CUTS=90):
        yield


@pytest.mark.usefixtures("small_windows")
class TestProperties:
    @quick
    @given(planners(), layouts, st.integers(0, 50))
    def test_once_in_step_and_in_budget(self, planner, layout, epoch):
        steps = play(planner, layout, Cursor(epoch))
        assert sorted(seen(steps)) == list(range(len(planner.corpus)))
        assert len(steps) == planner.shape(layout).steps
        budget = layout.budget
        for batch in (batch for _, _, ranks in steps for batch in ranks if batch):
            longest = batch[0]
            assert longest == max(batch)
            cost = longest + (longest**2 / budget.quadratic_duration if budget.quadratic_duration else 0)
            assert len(batch) * cost <= (budget.max_duration or np.inf) + 1e-9
            assert len(batch) <= (budget.max_cuts or (np.inf if budget.max_duration else 1))

    @quick
    @given(planners(), layouts)
    def test_fillers_come_last_and_only_when_every_batch_is_one_cut(self, planner, layout):
        steps = play(planner, layout)
        assert all(all(ranks) for _, ranks, _ in steps[:-1])
        if not all(steps[-1][1]):
            assert len(steps) == -(-len(planner.corpus) // layout.world_size)
        stretch, _ = planner.resume(Cursor(), layout)
        for rank in range(layout.world_size):
            assert stretch.real_steps(rank) == sum(bool(ranks[rank]) for _, ranks, _ in steps)

    @quick
    @given(planners() | planners(mixed=True), layouts, st.data())
    def test_resuming_gives_the_rest(self, planner, layout, data):
        steps = play(planner, layout, Cursor(3))
        edges = [i for i, (cursor, _, _) in enumerate(steps) if cursor.offset == 0][:3]
        for stop in {0, len(steps) - 1, data.draw(st.integers(0, len(steps) - 1)), *edges}:
            cursor = steps[stop][0]
            fresh = Planner(planner.corpus, planner.order.seed, planner.order.shuffle, planner.lengths.resize)
            assert play(fresh, layout, saved(cursor)) == steps[stop:]
            assert play(fresh, layout, Cursor(cursor.epoch, cursor.shard, cursor.offset)) == steps[stop:]

    @quick
    @given(planners(), layouts)
    def test_shards_before_the_cursor_are_finished(self, planner, layout):
        steps = play(planner, layout)
        position = np.argsort(planner.order.shards(0))
        for cursor, ranks, _ in steps:
            cuts = np.array([cut for batch in ranks for cut in batch])
            assert position[planner.corpus.shard_of(cuts)].min() >= cursor.shard
        assert all(a[0] < b[0] for a, b in pairwise(steps))

    @quick
    @given(planners() | planners(mixed=True), st.lists(layouts, min_size=2, max_size=6), st.data())
    def test_elastic(self, planner, changes, data):
        cursor, cuts = Cursor(1), []
        for layout in changes[:-1]:
            steps = play(planner, layout, cursor)
            stop = data.draw(st.sampled_from([0, len(steps) - 1]) | st.integers(0, len(steps) - 1))
            cuts += seen(steps[:stop])
            cursor = saved(steps[stop][0])
        cuts += seen(play(planner, changes[-1], cursor))
        assert Counter(cuts) == Counter(seen(play(planner, changes[0], Cursor(1))))

    @quick
    @given(planners(mixed=True), layouts)
    def test_each_source_of_a_mixture_cycles_across_epochs(self, planner, layout):
        counts = np.zeros(len(planner.corpus), int)
        for epoch in range(4):
            steps = play(planner, layout, Cursor(epoch))
            assert len(steps) == planner.shape(layout).steps
            np.add.at(counts, seen(steps), 1)
            for first, stop in pairwise(planner.corpus.source_bounds):
                assert np.ptp(counts[first:stop]) <= 1


def large(cuts, seed=0, resize=unchanged):
    return Planner(corpus_of(speech(cuts), [1000] * (cuts // 1000)), seed, True, resize)


def test_ranks_hold_like_lengths_and_the_mix_is_flat():
    steps = play(large(60_000), Layout(4, Budget(600)))
    longest = np.array([[batch[0] for batch in ranks] for _, _, ranks in steps])
    assert np.median(np.ptp(longest, axis=1) / longest.mean(axis=1)) < 0.04
    tenths = [part.mean() for part in np.array_split(longest, 10)]
    assert np.ptp(tenths) < 0.1 * longest.mean()


@pytest.mark.parametrize("resize", [unchanged, speed])
def test_batches_are_full_with_little_padding(resize):
    batches = [ranks[0] for _, _, ranks in play(large(30_000, resize=resize), Layout(1, Budget(600)))]
    speech_time = sum(map(sum, batches))
    assert speech_time > 0.97 * sum(len(batch) * batch[0] for batch in batches)
    assert speech_time > 0.92 * 600 * len(batches)


@pytest.mark.parametrize(
    ("cuts", "budget", "most"),
    [(3000, Budget(600), 0.7), (3000, Budget(None, 50), 0.7), (33_000, Budget(600), 0.15)],
)
def test_batch_mates_change(cuts, budget, most):
    planner = large(cuts)
    mates = [
        {
            pair
            for _, (batch,), _ in play(planner, Layout(1, budget), Cursor(e))
            for pair in combinations(sorted(batch), 2)
        }
        for e in range(3)
    ]
    assert all(len(a & b) < most * len(a) for a, b in pairwise(mates))


def test_augmentation_is_drawn_anew_each_epoch():
    planner = large(3000, resize=speed)
    drawn = []
    for epoch in range(2):
        steps = play(planner, Layout(1, Budget(600)), Cursor(epoch))
        drawn.append(dict(zip(seen(steps), (d for _, _, (batch,) in steps for d in batch), strict=True)))
    assert 0.28 < np.mean([drawn[0][cut] == drawn[1][cut] for cut in drawn[0]]) < 0.39


@pytest.mark.parametrize("budget", [Budget(), Budget(600), Budget(None, 32)])
def test_weights_hold_in_every_window(budget):
    samples = np.concatenate([speech(40_000), speech(20_000) // 4, speech(1000) + RATE])
    corpus = corpus_of(samples, [1000] * 61, [0] * 40 + [1] * 20 + [2], [0.5, 0.3, 0.2])
    stretch, _ = Planner(corpus, 0, True).resume(Cursor(2), Layout(4, budget))
    total = 0
    for round in range(stretch.rounds):
        for rank in range(4):
            window = stretch.window(round, rank)
            hours = np.bincount(corpus.source_of(window.cuts), window.durations)
            assert hours / hours.sum() == pytest.approx([0.5, 0.3, 0.2], abs=0.01)
            total += hours.sum()
    assert stretch.rounds > 1
    assert total == pytest.approx(samples.sum() / RATE, rel=0.01)


@pytest.mark.parametrize("budget", [Budget(), Budget(600), Budget(600, None, 15), Budget(None, 32)])
def test_weights_hold_when_a_source_is_stored_by_length(budget):
    samples = np.concatenate([speech(40_000), np.sort(speech(20_000)) // 2])
    corpus = corpus_of(samples, [1000] * 60, [0] * 40 + [1] * 20, [0.7, 0.3])
    planner = Planner(corpus, 0, True)
    for epoch in range(3):
        stretch, _ = planner.resume(Cursor(epoch), Layout(2, budget))
        for window in (stretch.window(round, rank) for round in range(stretch.rounds) for rank in range(2)):
            hours = np.bincount(corpus.source_of(window.cuts), window.durations)
            assert hours[1] / hours.sum() == pytest.approx(0.3, abs=0.02)


def test_weights_count_the_hours_that_are_left_after_transforms():
    corpus = corpus_of(np.concatenate([speech(3000), speech(3000) // 10]), [3000] * 2, [0, 1], [1, 1])
    planner = Planner(corpus, 0, True, lambda samples, rates, keys: np.minimum(samples / rates, 1))
    window = planner.resume(Cursor(), Layout(1, Budget(600)))[0].window(0, 0)
    hours = np.bincount(corpus.source_of(window.cuts), window.durations)
    assert hours[0] == pytest.approx(hours[1], rel=0.02)


@pytest.mark.parametrize(("small", "weight"), [(2000, 0.3), (200, 0.1), (20, 0.05)])
def test_copies_of_a_cut_seldom_share_a_batch(small, weight):
    corpus = corpus_of(speech(50_000 + small), [1000] * 50 + [small], [0] * 50 + [1], [1 - weight, weight])
    batches = [batch for _, (batch,), _ in play(Planner(corpus, 0, True), Layout(1, Budget(600)))]
    assert sum(len(set(batch)) < len(batch) for batch in batches) < 0.06 * len(batches)


def test_in_stored_order_the_cursor_is_the_next_cuts_shard_and_place():
    steps = play(Planner(corpus_of(speech(5), [2, 3]), 0, False), Layout(1, Budget()))
    assert seen(steps) == [0, 1, 2, 3, 4]
    assert [(c.shard, c.offset) for c, _, _ in steps] == [(0, 0), (0, 1), (1, 0), (1, 1), (1, 2)]


def test_a_cut_that_augmentation_could_push_over_the_budget_is_refused():
    corpus = corpus_of([RATE, 20 * RATE, RATE], [3])
    assert sorted(seen(play(Planner(corpus, 0, True), Layout(1, Budget(20))))) == [0, 1, 2]
    for seed in range(10):
        with pytest.raises(OverBudget) as caught:
            Planner(corpus, seed, True, speed).scale(Budget(21))
        assert (caught.value.cut, caught.value.duration) == (1, 22)


def test_a_cursor_stays_small_through_fifty_changes():
    planner, cursor = large(20_000), Cursor()
    for change in range(50):
        stretch, step = planner.resume(cursor, Layout(1 + change % 7, Budget(60)))
        cursor = stretch.cursor(step + 11)
    assert len(json.dumps(cursor.to_dict())) < 1000


@pytest.mark.parametrize(
    "damage",
    [
        {"epoch": -1},
        {"offset": "3"},
        {"shard": 99},
        {"offset": 10**6},
        {"plan": 2},
        {"seed": None},
        {"layout": "0:60"},
        {"layout": "2:nan"},
        {"layout": "1:2:3:4:5"},
        {"layout": "1:2"},
        {"earlier": "2:60@99999"},
        {"earlier": "2:60"},
    ],
)
def test_a_damaged_cursor_is_refused(damage):
    planner, layout = large(1000), Layout(1, Budget(60))
    with pytest.raises(CursorError):
        planner.resume(Cursor.of(planner.start(0, layout).to_dict() | damage), layout)


GOLDEN_PLANS = {
    "batches": (Layout(3, Budget(600)), True, unchanged, None, "a3a8c5862fabd034"),
    "single cuts": (Layout(2, Budget()), True, unchanged, None, "47accca586ffb900"),
    "unshuffled": (Layout(2, Budget(200, 40, 30)), False, unchanged, None, "beb665f2434ee9a9"),
    "by count": (Layout(1, Budget(None, 64)), True, unchanged, None, "7eac36613a897c44"),
    "one round": (Layout(16, Budget(600)), True, unchanged, None, "cc9fa7b07c28a209"),
    "augmented": (Layout(2, Budget(300)), True, speed, None, "1f705e8dd7ca4762"),
    "mixed": (Layout(2, Budget(600)), True, unchanged, [1, 2], "52fb559ddfea75ba"),
}


@pytest.mark.parametrize("name", GOLDEN_PLANS)
def test_golden_plans(name):
    """Saved cursors point into these plans. If this fails, they would resume wrongly: do not update it."""
    layout, shuffle, resize, weights, expected = GOLDEN_PLANS[name]
    sources = [0] * 60 + [1] * 40
    planner = Planner(corpus_of(speech(30_000), [300] * 100, sources, weights), 7, shuffle, resize)
    steps = play(planner, layout, Cursor(2))
    steps += play(planner, Layout(5, Budget(450)), steps[len(steps) // 3][0])
    text = json.dumps([(cursor.to_dict(), cuts, durations) for cursor, cuts, durations in steps])
    assert xxhash.xxh3_64_hexdigest(text.encode()) == expected
