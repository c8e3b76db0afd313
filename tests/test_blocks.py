"Corpora of several blocks, and what their batches are made of"
import json
import pickle
import tracemalloc
from collections import Counter
from itertools import islice

import numpy as np
import pandas as pd
import pytest
import released_cases as cases
import torch
from helpers import TASKS, TOK, listed
from hypothesis import given
from hypothesis import strategies as st

import fastdata as fd
from fastdata.order.blocks import BLOCK_SIZE, Blocks, length_counts
from fastdata.order.packing import Packing, count_rows
from fastdata.tasks.fitting import Fitting

pytestmark = pytest.mark.filterwarnings('ignore::fastdata.DataWarning')
FIRST_ID = 3  # of the bytes, none of which is special
EXPECTED = json.loads((cases.FOLDER / 'expected.json').read_text())


def numbered(n=240, longest=30, sentences=1):
    "Documents that each repeat one id, which tells their number"
    lens = np.random.default_rng(0).integers(1, longest, n * sentences)
    rows = [[FIRST_ID + i // sentences] * length for i, length in enumerate(lens)]
    return fd.Corpus.from_seqs(rows, TOK, docs=np.arange(n + 1) * sentences)


def counted(ids):
    "How many tokens of each document of `numbered` there are"
    return Counter(i - FIRST_ID for i in ids.flatten().tolist() if 0 <= i - FIRST_ID < 256)


def inputs(batches): return torch.cat([batch[0].flatten() for batch in batches])


# With nothing masked at random, so that the inputs show the documents
KINDS = {
    'documents': lambda corpus: fd.DocumentDataset(corpus, 24),
    'packed': lambda corpus: fd.PackedDataset(corpus, 24),
    'masked texts': lambda corpus: fd.MaskedLMDataset(corpus, 24, 'texts', mask_prob=0.),
    'bert': lambda corpus: fd.BertDataset(corpus, 24, mask_prob=0.),
    'megatron t5': lambda corpus: fd.T5Dataset(corpus, 24, 'megatron'),
    'labeled': lambda corpus: fd.LabeledDataset(corpus, [0] * corpus.n_docs),
}
LIMITS = [dict(bs=7), dict(bs=None, max_tokens=200)]


@given(st.integers(0, 20_000), st.integers(1, 5000), st.integers(1, 9))
def test_each_row_is_in_one_block(n, size, multiple):
    blocks = Blocks.scattered(n, max(size, n // 50), multiple)
    members = [blocks.rows(block) for block in range(len(blocks))]
    assert np.array_equal(np.sort(np.concatenate(members)), np.arange(n))
    assert all(len(rows) % multiple == 0 for rows in members[:-1])


@pytest.mark.parametrize('longest', [7, 2**23 - 1])
def test_lengths_are_counted_by_block_in_one_pass_or_several(longest):
    lens = np.random.default_rng(0).integers(12, size=40_001)
    blocks = Blocks.scattered(len(lens), 9000, multiple=7)
    found = [counts[:12].tolist() for counts in length_counts(blocks, lens, longest)]
    assert found == [np.bincount(lens[blocks.rows(block)].clip(0, longest)).tolist() for block in range(5)]


@given(st.lists(st.integers(1, 40), min_size=1, max_size=300), st.integers(40, 100))
def test_rows_counted_from_lengths_are_those_of_best_fit(lens, width):
    assert count_rows(np.bincount(lens), width) == len(Packing(np.array(lens), width))


@given(st.lists(st.integers(0, 12), min_size=1, max_size=200), st.integers(1, 13), st.booleans(),
       st.sampled_from(['split', 'truncate', 'drop']), st.randoms())
def test_any_row_is_found_without_a_table(lens, room, drops_empty, overflow, random):
    lens = [1, *lens]
    expected = []
    for document, length in enumerate(lens):
        if (drops_empty and not length) or (overflow == 'drop' and length > room): continue
        for skipped in range(0, max(length, 1), room) if overflow == 'split' else [0]:
            expected.append((sum(lens[:document]) + skipped, min(length - skipped, room), document))
    fitting = Fitting(fd.Corpus.from_seqs([[7] * n for n in lens]), room, overflow, drops_empty)
    rows = random.sample(range(len(expected)), len(expected))
    assert len(fitting) == len(expected)
    assert list(zip(*fitting.take(np.array(rows))[:3])) == [expected[row] for row in rows]
    assert fitting.n_tokens == sum(length for _, length, _ in expected)
    assert fitting.longest == max(length for _, length, _ in expected)


@pytest.mark.parametrize('limit', LIMITS)
@pytest.mark.parametrize('kind', KINDS)
def test_every_token_comes_once_an_epoch_in_len_steps(kind, limit):
    corpus = numbered(sentences=2)
    task = KINDS[kind](corpus).with_block_size(50)
    ranks = [fd.Loader(task, **limit, shuffle=True, rank=rank, world_size=3) for rank in range(3)]
    epochs = []
    for _ in range(2):
        batches = [list(loader) for loader in ranks]
        assert {len(own) for own in batches} == {len(ranks[0])}
        real = [batch for rank, own in enumerate(batches) for step, batch in enumerate(own)
                if len(ranks[rank].documents_at(step, len(epochs)))]
        seen = counted(inputs(real))
        if kind == 'megatron t5': seen += counted(torch.cat([batch[-1] for batch in real]))
        assert seen == counted(corpus.tokens)
        epochs.append(listed(real))
    assert epochs[0] != epochs[1]


@pytest.mark.parametrize('kind', KINDS)
def test_the_start_of_an_epoch_draws_from_all_over_a_sorted_corpus(kind):
    loader = fd.Loader(KINDS[kind](numbered()).with_block_size(80), 8, shuffle=True, seed=0)
    documents = counted(inputs(islice(loader, 4)))
    assert {document // 60 for document in documents} == {0, 1, 2, 3}


@pytest.mark.parametrize('limit', LIMITS)
@pytest.mark.parametrize('kind', KINDS)
def test_a_run_in_blocks_resumes_exactly_and_takes_its_block_size_along(kind, limit):
    running = fd.Loader(KINDS[kind](numbered()).with_block_size(50), **limit, shuffle=True)
    batches = iter(running)
    list(islice(batches, len(running) // 2))
    resumed = fd.Loader(KINDS[kind](numbered()), **limit, shuffle=True)
    resumed.load_state_dict(json.loads(json.dumps(running.state_dict())))
    copied = pickle.loads(pickle.dumps(resumed))
    rest = listed(batches) + listed(running)
    assert listed(resumed) + listed(resumed) == rest
    assert listed(copied) + listed(copied) == rest


@pytest.mark.parametrize('name', cases.LOADERS)
def test_a_released_state_resumes_on_a_corpus_that_is_now_several_blocks(name):
    dl = cases.LOADERS[name]()
    dl = dl.new(dl.dataset.with_block_size(4))
    dl.load_state_dict(EXPECTED[f'state {name}']['state'])
    again = dl.new(dl.dataset.with_block_size(4))
    again.load_state_dict(dl.state_dict())
    assert cases.following(dl) == cases.following(again) == EXPECTED[f'state {name}']['batches']


@pytest.mark.parametrize('kind', [*KINDS, 'ragged mix'])
def test_a_spawned_worker_can_be_sent_an_epoch_in_blocks(kind):
    loader = fd.Loader(TRACED.get(kind, KINDS['labeled'])(numbered()).with_block_size(50), None, 200, True)
    epoch = pickle.loads(pickle.dumps(loader.batches_of(0)))
    assert listed(epoch[start] for start in epoch.plan.steps()) == listed(loader)


def test_a_refused_state_leaves_the_blocks_as_they_were():
    loader = fd.Loader(fd.PackedDataset(numbered(), 24).with_block_size(50), 4, shuffle=True)
    before = loader.state_dict()
    with pytest.raises(ValueError, match='data was'):
        loader.load_state_dict(fd.Loader(fd.PackedDataset(numbered(200), 24), 4, shuffle=True).state_dict())
    assert loader.state_dict() == before


@pytest.mark.parametrize('oversize, n_rows', [('alone', 240), ('drop', (numbered().lens <= 20).sum())])
def test_rows_over_the_budget_are_handled_in_every_block(oversize, n_rows):
    task = fd.DocumentDataset(numbered(), 32).with_block_size(50)
    with pytest.raises(ValueError, match=f'{(numbered().lens > 20).sum()} rows are longer'):
        fd.Loader(task, None, 20)
    loader = fd.Loader(task, None, 20, shuffle=True, oversize=oversize)
    sizes = [len(x) for x, _ in loader]
    assert len(sizes) == len(loader)
    assert sum(sizes) == n_rows


def test_only_one_batch_of_an_epoch_is_short():
    task = fd.DocumentDataset(numbered(), 32).with_block_size(50)
    assert sorted(len(x) for x, _ in fd.Loader(task, 7, shuffle=True)) == [2] + [7] * 34
    assert [len(x) for x, _ in fd.Loader(task, 7, shuffle=True, drop_last=True)] == [7] * 34


@pytest.mark.parametrize('kind', ['documents', 'packed', 'bert'])
def test_a_stock_loader_gets_every_token_once_from_any_number_of_blocks(kind):
    task = KINDS[kind](numbered()).with_block_size(30)
    batches = torch.utils.data.DataLoader(task, 9, shuffle=True)
    assert counted(inputs(batches)) == counted(numbered().tokens)


@pytest.mark.parametrize('n_items', [1, 100, 2000])
def test_bert_in_blocks_has_exactly_the_items_asked_for(n_items):
    task = fd.BertDataset(numbered(), 24, n_items=n_items, mask_prob=0.).with_block_size(50)
    assert sum(len(batch[0]) for batch in fd.Loader(task, 64, shuffle=True)) == n_items


@pytest.mark.parametrize('kind', ['documents', 'packed', 'masked texts', 'bert'])
def test_memory_follows_the_block_and_not_the_corpus(kind):
    def peak(n):
        lens = np.random.default_rng(0).integers(1, 30, n)
        tokens = np.full(lens.sum(), FIRST_ID, np.uint8)
        corpus = fd.Corpus(tokens, np.append(0, lens.cumsum()), tok=TOK)
        assert corpus.digest
        tracemalloc.start()
        loader = fd.Loader(KINDS[kind](corpus), 8, shuffle=True)
        loader.load_state_dict(loader.state_dict())
        loader.one_batch()
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most
    assert peak(5 * BLOCK_SIZE) < 1.3 * peak(7 * BLOCK_SIZE // 4) + 2**24


TRACED = KINDS | {
    'windows': lambda corpus: fd.LMDataset(corpus, 24),
    'sliding windows': lambda corpus: fd.LMDataset(corpus, 24, stride=5),
    'masked windows': lambda corpus: fd.MaskedLMDataset(corpus, 24),
    'joint': lambda corpus: fd.JointLMDataset(corpus, 24),
    'bert with strangers': lambda corpus: fd.BertDataset(corpus, 24, 'next'),
    't5': lambda corpus: fd.T5Dataset(corpus, 24),
    'packed mix': lambda corpus: fd.MixedDataset(
        [fd.PackedDataset(part, 24) for part in corpus.split(0.3)], [1, 2]),
    'ragged mix': lambda corpus: fd.MixedDataset(
        [fd.DocumentDataset(part, 24) for part in corpus.split(0.3)], [1, 2]),
}
del TRACED['labeled']


def documents_seen(task, row):
    "The documents whose tokens are in a row, under its masks too"
    x = row[0]
    y = row[task.n_inp]
    if isinstance(task, fd.MaskedLMDataset | fd.BertDataset): return set(counted(x.where(y == -100, y)))
    return set(counted(x) + counted(y))


@pytest.mark.parametrize('block_size', [None, 40])
@pytest.mark.parametrize('kind', TRACED)
def test_documents_at_names_the_documents_of_each_row(kind, block_size):
    corpus = numbered(sentences=2).split(0.5, seed=1)[1]
    task = TRACED[kind](corpus).with_block_size(block_size)
    loader = fd.Loader(task, 9, max_tokens=150, shuffle=True, seed=3, rank=1, world_size=2)
    loader.set_epoch(2)
    batches = list(loader)
    state = loader.state_dict()
    for step in 0, len(batches) // 2, len(batches) - 2:
        found = loader.documents_at(step, epoch=2)
        assert list(found.columns[:3]) == ['row', 'source', 'document']
        assert [set(lines.document) for _, lines in found.groupby('row')] == [
            documents_seen(task, row) for row in zip(*batches[step])]
    assert loader.state_dict() == state


@pytest.mark.parametrize('name', TASKS)
def test_every_task_can_be_traced_without_building_a_batch(name, monkeypatch):
    task = TASKS[name]()
    loader = fd.BatchDL(task, 4, shuffle=True)
    n_rows = len(loader.one_batch()[0])
    monkeypatch.setattr(type(task), 'build', None)
    assert set(loader.documents_at(0).row) == set(range(n_rows))
    with pytest.raises(IndexError, match=f'has {len(loader)}'): loader.documents_at(len(loader))


def test_documents_at_gives_each_source_its_own_kept_columns():
    def source(name):
        corpus = fd.Corpus(np.full(6, FIRST_ID + len(name)), [0, 2, 4, 6],
                           meta=pd.DataFrame(dict(source=name, id=[f'{name}{i}' for i in range(3)])))
        return fd.DocumentDataset(corpus, 4)
    loader = fd.Loader(fd.MixedDataset([source('web'), source('books')], [1, 1]), 6)
    found = loader.documents_at(0)
    x, _ = loader.one_batch()
    assert (x[:, 0] - FIRST_ID).tolist() == [len(name) for name in found.source_kept]
    assert found.id.tolist() == [f"{['web', 'books'][line.source]}{line.document}" for line in found.itertuples()]


def test_documents_at_follows_a_run_that_resumed_on_other_ranks():
    task = fd.DocumentDataset(numbered(), 32)
    alone = fd.Loader(task, None, 100, shuffle=True)
    next(iter(alone))
    loader = fd.Loader(task, None, 100, shuffle=True, rank=1, world_size=3)
    loader.load_state_dict(alone.state_dict())
    for x, _ in islice(loader, 3):
        assert loader.documents_at(loader.step - 1).document.tolist() == (x[:, 0] - FIRST_ID).tolist()


def test_documents_at_means_the_epoch_of_the_last_batch_even_at_its_end():
    loader = fd.Loader(fd.DocumentDataset(numbered(), 32), 100, shuffle=True)
    for _ in range(2):
        for step, (x, _) in enumerate(loader):
            assert loader.documents_at(step).document.tolist() == (x[:, 0] - FIRST_ID).tolist()
    loader.set_epoch(7)
    assert loader.documents_at(0).document.tolist() == (loader.one_batch()[0][:, 0] - FIRST_ID).tolist()
