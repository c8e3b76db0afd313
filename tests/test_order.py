"Shuffles, buckets, packing and mixing"
from itertools import cycle, islice

import numpy as np
import pytest
import torch
from hypothesis import assume, given
from hypothesis import strategies as st
from scipy.stats import chisquare

from fastdata import BucketSampler, PadCollate
from fastdata.order.draws import key_of, shuffled_range
from fastdata.order.mixing import Schedule, mixed_rows
from fastdata.order.packing import Packing

lengths = st.lists(st.integers(0, 60), min_size=1, max_size=120).map(np.array)


@given(st.integers(1, 5000), st.integers(0, 99))
def test_a_shuffle_is_a_permutation(n, seed):
    assert sorted(shuffled_range(0, n, n, key_of(seed))) == list(range(n))


@pytest.mark.parametrize('n', [7, 100, 5000, 10**7])
def test_neighbours_in_a_shuffle_are_independent(n):
    pairs = np.array([shuffled_range(2, 4, n, key_of(seed)) for seed in range(6000)])
    for values in pairs[:, 0] * min(n, 10) // n, (pairs[:, 1] - pairs[:, 0] - 1) % n * 3 // (n - 1):
        assert chisquare(np.bincount(values)).pvalue > 1e-3


@given(lengths, st.none() | st.integers(1, 9), st.integers(64, 300), st.sampled_from([1, 8]), st.integers(0, 9))
def test_every_row_comes_once_within_both_limits(lens, bs, budget, multiple, seed):
    sampler = BucketSampler(lens, bs, budget, True, seed, multiple)
    for _ in range(3):
        batches = list(sampler)
        assert len(batches) == len(sampler) and sorted(sum(batches, [])) == list(range(len(lens)))
        for batch in batches:
            assert 0 < len(batch) <= (bs
                                      or budget) and len(batch) * -(-lens[batch].max() // multiple) * multiple <= budget


@pytest.mark.parametrize('lens', [np.arange(100, 356), np.arange(256) % 5 + 1])
@pytest.mark.parametrize('limit', [dict(bs=8), dict(max_tokens=2000)])
def test_membership_and_order_change_and_follow_the_seed(lens, limit):
    if lens.max() == 5 and 'max_tokens' in limit: limit = dict(max_tokens=40)
    a, b, c = (BucketSampler(lens, shuffle=True, seed=seed, **limit) for seed in (1, 1, 2))
    first, second = list(a), list(a)
    b.set_epoch(1)
    assert list(b) == second and list(c) != first
    assert len({frozenset(o) for o in first} & {frozenset(o) for o in second}) < len(first) / 3
    assert [lens[o].max() for o in first] != [lens[o].max() for o in second]
    assert lens.sum() > 0.9 * sum(lens[o].max() * len(o) for o in first)


def test_no_rows_are_no_batches():
    assert list(BucketSampler([], 4, shuffle=True)) == []


def test_collating_keeps_floats_and_leaves_the_rows_alone():
    rows = [dict(a_score=[0.5], tag=[0], nested=[[1], []]), dict(a_score=[1, 2.5], tag=[], nested=[[2, 3]])]
    before = repr(rows)
    batch = PadCollate(dict(tag=-100, nested=7))(rows)
    assert {k: v.tolist() for k, v in batch.items()} == dict(
        a_score=[[0.5, 0], [1, 2.5]], tag=[[0], [-100]], nested=[[[1, 7], [7, 7]], [[2, 3], [7, 7]]])
    assert repr(rows) == before
    batch = PadCollate(pad_to_multiple=8)([dict(ids=[1] * n, mask=[True] * n, labels=[0., 1., 0.]) for n in (2, 5)])
    assert [o.shape[1] for o in batch.values()] == [8, 8, 3]


def nested(depth): return st.lists(nested(depth - 1), max_size=3) if depth else st.integers(1, 9)


@given(st.integers(1, 3).flatmap(lambda n: st.tuples(st.just(n), st.lists(nested(n), min_size=1, max_size=4))),
       st.sampled_from([int, float]), st.lists(st.sampled_from([list, np.array, torch.tensor]), min_size=1))
def test_collating_pads_any_nesting_of_lists_arrays_and_tensors(drawn, number, kinds):
    (depth, rows), kinds = drawn, cycle(kinds)

    def given_as(value, n): return [given_as(o, n - 1) for o in value] if n > 1 else next(kinds)([*map(number, value)])

    def padded(value, shape):
        if not shape: return value or -1
        return [padded(o, shape[1:]) for o in [*(value or []), *[None] * shape[0]][:shape[0]]]

    shape, level = [], [rows]
    for _ in range(depth + 1): shape, level = [*shape, max(map(len, level), default=0)], sum(level, [])
    assume(level)
    found = PadCollate({'x': -1})([{'x': given_as(o, depth)} for o in rows])['x']
    assert found.tolist() == padded(rows, shape) and found.is_floating_point() == (number is float)


def test_collating_keeps_types_and_leaves_other_things_alone():
    def column(*values): return PadCollate()([{'x': o} for o in values])['x']
    assert column(np.ones((2, 5), 'f2'), np.ones((3, 5), 'f2')).dtype == torch.float16
    assert column(torch.ones(2, 4), torch.ones(1, 5)).sum((1, 2)).tolist() == [8, 5]
    assert column(torch.tensor(1), torch.tensor(2)).tolist() == [1, 2] and column([0.5], [1]).dtype == torch.float32
    assert column([1], [None]) == [[1], [None]] and column([], []).shape == (2, 0)
    assert column(np.ones(1, 'f2'), [70000.5])[1] == 70000.5 and column(2**70, 1) == [2**70, 1]
    assert column(*torch.ones(2, 3).bfloat16()).dtype == torch.bfloat16
    with pytest.raises(TypeError, match='must be a dict'): PadCollate()([(1, 2)])
    with pytest.raises(ValueError, match='different depths'): column([1], [[1]])


@given(lengths.map(lambda o: o + 1), st.integers(61, 130), st.integers(0, 99))
def test_packing_takes_as_many_rows_as_plain_best_fit(lens, width, key):
    rooms = []
    for n in sorted(lens, reverse=True):
        if not (fits := [o for o in rooms if o >= n]): rooms.append(width - n)
        else: rooms[rooms.index(min(fits))] -= n
    packing = Packing(lens, width)
    rows = np.split(packing.epoch(key), packing.edges[1:-1])
    assert len(rows) == len(rooms) and sorted(np.concatenate(rows)) == list(range(len(lens)))
    assert all(0 < lens[o].sum() <= width for o in rows)


@pytest.mark.parametrize('n', [200, 5000])
def test_packing_groups_other_documents_in_each_epoch(n):
    packing = Packing(np.random.default_rng(0).lognormal(5, 0.8, n).clip(1, 1000).astype(int), 1024)
    a, b = ({frozenset(o) for o in np.split(packing.epoch(key), packing.edges[1:-1]) if len(o) > 1} for key in (1, 2))
    assert len(a & b) < len(a) * (0.8 if n == 200 else 0.1)


@given(st.lists(st.integers(0, 1000), min_size=1, max_size=20).filter(any), st.sampled_from([0, 10**12]))
def test_mixing_is_exact_at_every_prefix(weights, first):
    shares, sizes = np.array(weights) / sum(weights), np.arange(len(weights)) + 5
    source, passes, row = mixed_rows(Schedule.of({0: shares}), sizes, sizes > 0, first + np.arange(3000), 1)
    counts = (source[:, None] == np.arange(len(shares))).cumsum(0)
    assert abs(counts - np.arange(1, 3001)[:, None] * shares).max() <= (1.5 if first == 0 else 3)
    for s, size in enumerate(sizes):
        for finished in np.unique(passes[source == s])[first > 0:-1]:
            assert sorted(row[(source == s) & (passes == finished)]) == list(range(size))


def test_a_sampler_moves_on_from_a_pass_that_stops_early_but_not_from_a_peek():
    sampler = BucketSampler([5] * 100, 4, shuffle=True)
    assert next(iter(sampler)) == next(iter(sampler)) and list(islice(sampler, 3)) != list(islice(sampler, 3))
