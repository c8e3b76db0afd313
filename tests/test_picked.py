"Shuffled splits and filters of large stores, against the same parts listed in memory"
import pickle

import numpy as np
import pandas as pd
import pytest
from helpers import listed, rows_of

import fastdata as fd
from fastdata.corpus import core


def made(seed, most_sequences):
    "A corpus with a mask, a column, and empty sequences and documents"
    rng = np.random.default_rng(seed)
    docs = np.append(0, rng.integers(1 if most_sequences == 1 else 0, most_sequences + 1, 700).cumsum())
    offsets = np.append(0, rng.integers(0, 7, docs[-1]).cumsum())
    return fd.Corpus(np.arange(offsets[-1]), offsets, docs, scored=rng.random(offsets[-1]) < 0.7,
                     meta=pd.DataFrame(dict(id=np.arange(700))))


def facts(corpus):
    return (rows_of(corpus), corpus.tokens.tolist(), corpus.docs.tolist(), corpus.scored.tolist(),
            corpus.meta.id.tolist(), corpus.original_numbers(np.arange(corpus.n_docs)).tolist())


def epoch_of(task): return listed(fd.Loader(task, 16, shuffle=True, seed=0))


STEPS = {
    'itself': lambda part: part,
    'pickled': lambda part: pickle.loads(pickle.dumps(part)),
    'cut': lambda part: part.cut(7, part.n_tokens - 9).cut(3, 100),
    'tail': lambda part: part.split(0.5)[1],
    'split again': lambda part: part.cut(7, part.n_tokens - 9).split(0.2, seed=5)[0],
    'reversed': lambda part: part.select(np.arange(part.n_docs)[::-1]),
    'filtered': lambda part: part.select(part.meta.id % 300 > 130),
    'copied': lambda part: fd.Corpus.concat([part]),
}


@pytest.mark.filterwarnings('ignore::fastdata.DataWarning')
@pytest.mark.parametrize('most_sequences', [1, 3])
@pytest.mark.parametrize('step', STEPS)
def test_parts_kept_as_bits_are_the_parts_that_a_list_gives(step, most_sequences, tmp_path, monkeypatch):
    monkeypatch.setattr(core, '_MOST_LISTED', 50)
    held = made(most_sequences, most_sequences)
    stored = held.save(tmp_path / 'store')
    for found, expected in zip(stored.split('6,3,1', seed=2), held.split('6,3,1', seed=2), strict=True):
        assert 'bits' in found.saved_values()['steps'][0]
        found, expected = STEPS[step](found), STEPS[step](expected)
        assert facts(found) == facts(expected)
        assert found.digest == expected.digest
        for task in fd.LMDataset, fd.PackedDataset:
            assert epoch_of(task(found, 8)) == epoch_of(task(expected, 8))


def test_a_small_part_of_a_large_store_is_listed(tmp_path, monkeypatch):
    monkeypatch.setattr(core, '_MOST_LISTED', 50)
    held = made(0, 1)
    _, found = held.save(tmp_path / 'store').split(20, seed=2)
    assert 'select' in found.saved_values()['steps'][0]
    assert facts(found) == facts(held.split(20, seed=2)[1])
