"Mixes by tokens, with weights that change, and grouped by length"
from collections import Counter
from itertools import islice

import numpy as np
import pytest
from helpers import TOK, listed
from hypothesis import given
from hypothesis import strategies as st

import fastdata as fd
from fastdata.order.mixing import Schedule, mixed_rows

SOURCE_IDS = 100_000


def source(number, n, longest):
    "Documents that each repeat one id, which tells their source and their number"
    lens = np.random.default_rng(number).integers(1, longest + 1, n)
    return fd.Corpus.from_seqs([[number * SOURCE_IDS + i + 1] * length for i, length in enumerate(lens)])


def ragged(n=3000): return [fd.DocumentDataset(source(0, n, 15), 64), fd.DocumentDataset(source(1, n, 63), 64)]
def documents(batches): return [i for x, *_ in batches for i in x[:, 0].tolist()]


weights = st.lists(st.integers(0, 9), min_size=3, max_size=3).filter(any)


@given(weights, st.dictionaries(st.integers(1, 400), weights, max_size=4))
def test_each_phase_has_its_weights_and_each_source_goes_on_where_it_was(first, changes):
    phases = dict(sorted({0: first, **changes}.items()))
    sources, _, rows = mixed_rows(Schedule.of(phases), np.full(3, 999), np.zeros(3, bool), np.arange(500), 0)
    for number in range(3):
        assert rows[sources == number].tolist() == list(range((sources == number).sum()))
    for (start, own), stop in zip(phases.items(), [*list(phases)[1:], 500]):
        counts = np.bincount(sources[start:stop], minlength=3)
        assert abs(counts - np.array(own) / sum(own) * (stop - start)).max() <= 1


@pytest.mark.parametrize('make', [
    lambda corpus: fd.DocumentDataset(corpus, 64, pad_to_multiple=16),
    lambda corpus: fd.PackedDataset(corpus, 64),
    lambda corpus: fd.MaskedLMDataset(corpus, 64, 'texts', mask_prob=0.),
    lambda corpus: fd.BertDataset(corpus, 64, mask_prob=0.)])
def test_weights_by_tokens_are_shares_of_what_is_not_padding(make):
    short = TOK.encode_batch(['a' * (1 + i % 9) for i in range(500)])
    long = TOK.encode_batch(['b' * (33 + i % 9) for i in range(500)])
    mix = fd.MixedDataset([make(short), make(long)], [1, 3], n=4000, by='tokens')
    x, *_ = mix.batch(range(len(mix)))
    is_short = (x == TOK('a')[0]).any(1)
    real = (x != mix.pad_id).sum(1)
    assert real[is_short].sum() / real.sum() == pytest.approx(0.25, abs=0.005)


@pytest.mark.parametrize('limit', [dict(bs=8), dict(bs=None, max_tokens=64)])
@pytest.mark.parametrize('epoch', [0, 1])
def test_a_run_resumes_with_later_changes_as_if_it_had_always_had_them(limit, epoch):
    def loader(weights): return fd.Loader(fd.MixedDataset(ragged(), weights, n=1600), **limit, shuffle=True, seed=1)
    running = loader([3, 1])
    running.set_epoch(epoch)
    batches = iter(running)
    before = list(islice(batches, 20))
    weights = {0: [3, 1], epoch * 1600 + 700: [1, 3]}
    resumed = loader(weights)
    resumed.load_state_dict(running.state_dict())
    after = list(resumed)
    planned = loader(weights)
    planned.set_epoch(epoch)
    assert listed(before + after) == listed(planned)
    assert len(set(documents(before + after))) == 1600
    assert sum(i > SOURCE_IDS for i in documents(before + after)) == pytest.approx(700 / 4 + 900 * 3 / 4, abs=1)


@pytest.mark.parametrize('limit', [dict(bs=8), dict(bs=None, max_tokens=64)])
@pytest.mark.parametrize('weights', [[1, 1], {0: [3, 1], 100: [1, 1]}, {0: [3, 1], 159: [1, 1]}])
def test_a_change_behind_the_position_is_refused_with_a_remedy_that_works(limit, weights):
    def loader(weights): return fd.Loader(fd.MixedDataset(ragged(), weights, n=1600), **limit, shuffle=True)
    running = loader([3, 1])
    batches = iter(running)
    list(islice(batches, 20))
    first_free = 160 if limit['bs'] else 512
    with pytest.raises(ValueError, match=f'{first_free}: '): loader(weights).load_state_dict(running.state_dict())
    loader({0: [3, 1], first_free: [1, 1]}).load_state_dict(running.state_dict())


def test_a_change_that_shaped_the_batches_under_way_cannot_be_taken_back():
    def loader(weights): return fd.Loader(fd.MixedDataset(ragged(), weights), None, 64, shuffle=True)
    running = loader({0: [3, 1], 300: [1, 1]})
    next(iter(running))
    with pytest.raises(ValueError, match='rows_drawn was 300'): loader([3, 1]).load_state_dict(running.state_dict())


@pytest.mark.parametrize('world_size', [1, 3])
def test_a_ragged_mix_groups_its_own_rows_by_length_within_the_budget(world_size):
    mix = fd.MixedDataset(ragged(), [1, 2], n=5000, seed=4)
    ranks = [fd.Loader(mix, None, 512, True, rank=rank, world_size=world_size) for rank in range(world_size)]
    for epoch in range(2):
        n_steps = len(ranks[0])
        real = []
        for loader in ranks:
            batches = list(loader)
            assert len(batches) == n_steps
            ends_in_filler = loader.documents_at(n_steps - 1, epoch).empty
            real += batches[:-1] if ends_in_filler else batches
        assert max(x.numel() for x, _ in real) <= 512
        assert sum(int((x != 0).sum()) for x, _ in real) > 0.97 * sum(x.numel() for x, _ in real)
        mix.set_epoch(epoch)
        assert Counter(documents(real)) == Counter(documents([mix.batch(range(5000))]))


def test_a_state_from_a_mix_that_was_not_grouped_goes_on_ungrouped():
    mix = fd.MixedDataset(ragged(200), [1, 2])
    running = fd.Loader(mix, None, 512, shuffle=True, sort=False)
    batches = iter(running)
    next(batches)
    resumed = fd.Loader(mix, None, 512, shuffle=True)
    resumed.load_state_dict(running.state_dict())
    assert listed(resumed) == listed(batches)


def test_a_source_of_several_blocks_gives_every_document_before_any_again():
    packed = [fd.PackedDataset(source(number, 400, 20), 32).with_block_size(60) for number in range(2)]
    mix = fd.MixedDataset(packed, [1, 0], n=len(packed[0]))
    loader = fd.Loader(mix, 8, shuffle=True)
    for _ in range(2):
        assert Counter(i for x, *_ in loader for i in x[x > 0].tolist()) == Counter(packed[0].corpus.tokens.tolist())


@pytest.mark.parametrize('options, message', [
    (dict(weights={5: [1, 1]}), 'start at row 0'),
    (dict(weights={0: [1, 1], 5: [1]}), 'as many weights'),
    (dict(weights={0: [1, 1], -5: [1, 1]}), 'at least 0'),
    (dict(weights=[1, 1], by='bytes'), "'rows', 'tokens'")])
def test_weights_that_cannot_be_are_refused(options, message):
    with pytest.raises(ValueError, match=message): fd.MixedDataset(ragged(9), **options)
