"Masked LM, BERT and T5 samples: their rules, and their distributions against a plain oracle"
import random
from collections import Counter
from itertools import groupby

import numpy as np
import pytest
import torch
from helpers import TOK, corpus, everything, sentences
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chi2_contingency, chisquare

import fastdata as fd

MASK, CLS, SEP = TOK.mask_token_id, TOK.cls_token_id, TOK.sep_token_id
ids = st.lists(st.sampled_from([0, 1, 35, 35, 100, 101, 102, 103, 104, 105, SEP, 260]), min_size=1, max_size=150)


def repeated(row, n, tok=TOK): return fd.Corpus.from_seqs([row] * n, tok)
def runs(flags): return [len(list(group)) for chosen, group in groupby(flags) if chosen]


def chosen_in(row, n, tok=TOK, **options):
    "The batch for `n` copies of `row`, less CLS and SEP"
    tok = tok.with_ends(True, True)  # a tokenizer that adds its own ends gets none from the task
    x, _, y = everything(fd.MaskedLMDataset(repeated(row, n, tok), len(row), 'texts', seed=0, **options))
    return x, y


def oracle(sizes, rate, odds, rng):
    "Megatron's way of choosing spans of words, on a circle: which tokens are chosen"
    budget, taken = max(1, int(rate * sum(sizes) + rng.random())), set()
    for start in rng.sample(range(len(sizes)), len(sizes)):
        span = [(start + i) % len(sizes) for i in range(rng.choices(range(1, len(odds) + 1), odds)[0])]
        while sum(sizes[o] for o in span) > budget: span.pop()
        if taken.isdisjoint(span): taken, budget = taken | set(span), budget - sum(sizes[o] for o in span)
    return [i in taken for i, size in enumerate(sizes) for _ in range(size)]


@pytest.mark.parametrize('whole_word', [False, True])
@pytest.mark.parametrize('law, odds', [('inverse', [6, 3, 2]), ('long', [2, 3, 6]),
                                       ('geometric', [0.2 * 0.8**i for i in range(9)] + [0.8**9])])
def test_span_lengths_match_the_oracle(whole_word, law, odds):
    words, rng = [' ' + 'abcd'[:1 + i % 3] for i in range(60)], random.Random(0)
    y = chosen_in(TOK(''.join(words)).tolist(), 1500, whole_word=whole_word, span_law=law, max_ngram=len(odds))[1]
    sizes = [len(o) for o in words] if whole_word else [1] * y.shape[1]
    ours = Counter(min(n, 12) for row in (y != -100).tolist() for n in runs(row))
    theirs = Counter(min(n, 12) for _ in range(1500) for n in runs(oracle(sizes, 0.15, odds, rng)))
    assert chi2_contingency([[o[n] for n in sorted(ours | theirs)] for o in (ours, theirs)]).pvalue > 1e-3


@pytest.mark.parametrize('max_ngram, shares', [(1, (0.8, 0.1, 0.1)), (4, (0.2, 0.5, 0.3))])
def test_the_rate_the_replacements_and_the_positions_are_as_advertised(max_ngram, shares):
    x, y = chosen_in([100] * 50, 6000, max_ngram=max_ngram, replace=shares)
    chosen = x[y != -100]
    assert (y != -100).float().mean() == pytest.approx(0.15, abs=0.002)
    masked, kept = (chosen == MASK).float().mean(), (chosen == 100).float().mean()
    assert (masked, 1 - masked - kept, kept) == pytest.approx(shares, abs=0.008)
    assert chisquare((y != -100).sum(0).numpy()).pvalue > 1e-3
    assert set(chosen.tolist()) == {MASK, *range(3, 259)}


@given(ids, st.floats(0.01, 1), st.booleans(), st.integers(1, 5), st.booleans())
def test_p07_p13_d09_d10_d12_d25_the_rules_hold_for_any_row(row, rate, whole_word, max_ngram, permute):
    data, special = repeated(row, 4), torch.tensor(TOK.special_ids)
    dataset = fd.MaskedLMDataset(data, 200, 'texts', seed=1, mask_prob=rate, whole_word=whole_word, max_ngram=max_ngram,
                                 permute=permute, replace=(0, 1, 0))
    x, mask, y = dataset.batch(range(4), 200)
    assert x.where(y == -100, y).tolist() == [[CLS, *row, SEP] + [0] * (198 - len(row))] * 4
    assert mask.sum(1).tolist() == [len(row) + 2] * 4 and data.tokens.tolist() == row * 4
    assert not torch.isin(y, special).any() and not torch.isin(x[y != -100], special).any()
    assert (y != -100).any(1).tolist() == [bool(set(row) - set(TOK.special_ids))] * 4
    assert torch.equal(x, dataset.batch(range(4), 200)[0])
    assert dataset.loss_func(torch.zeros(4, 200, TOK.vocab_size), y).isfinite()


def test_d09_d10_permuting_doubles_the_targets_and_a_rate_of_0_has_none():
    row = list(range(10, 110))
    x, y = chosen_in(row, 20, permute=True, replace=(1, 0, 0), max_ngram=3, span_law='geometric')
    moved = (y != -100) & (x != MASK)
    assert (x == MASK).sum(1).tolist() == moved.sum(1).tolist() == [15] * 20 and (x != y)[moved].float().mean() > 0.8
    assert all(sorted(a[m].tolist()) == sorted(b[m].tolist()) for a, b, m in zip(x, y, moved))
    assert (chosen_in(row, 2, mask_prob=0)[1] == -100).all()


@pytest.mark.parametrize('name',
                         [None, 'google-bert/bert-base-uncased', 'google-t5/t5-small', 'FacebookAI/roberta-base'])
def test_p11_d12_the_pieces_of_a_word_go_together(pretrained, name):
    tok = TOK if name is None else fd.HFTokenizer(pretrained(name))
    if tok.start_id is None: tok.bos_token_id = 0  # T5 has none for `chosen_in` to ask for
    words = [tok(' ' + o).tolist() for o in 'so unaffable and hyperparameterized here'.split()]
    assert max(map(len, words)) >= 3
    y = chosen_in(sum(words, []), 200, tok, whole_word=True, mask_prob=0.5, replace=(0, 0, 1))[1]
    for part in (y != -100).split([len(o) for o in words], 1):
        assert torch.equal(part.all(1), part.any(1)) and part.any()


def test_p11_unknown_word_starts_are_refused():
    from tokenizers import Tokenizer, models
    tok = fd.HFTokenizer(Tokenizer(models.BPE({'a': 0, 'b': 1}, [])))
    with pytest.raises(ValueError, match='whole_word=False'):
        fd.MaskedLMDataset(tok.encode_batch(['ab']), 4, whole_word=True, replace=(0, 1, 0))


def test_p33_d12_masks_differ_by_row_epoch_and_seed():
    def masks(seed, epoch):
        dataset = fd.MaskedLMDataset(repeated([100] * 64, 8), 66, seed=seed)
        dataset.set_epoch(epoch)
        return {tuple(o) for o in everything(dataset)[2].tolist()}
    assert len(masks(0, 0) | masks(0, 1) | masks(1, 0) | masks(0, 0)) == 24


class Counting:
    "A tokenizer of 100,000 ids, in which padding is not 0"
    vocab_size, special_ids, sentinel_ids = 100_000, [1, 2, 3, 4, 5], []
    pad_token_id, cls_token_id, sep_token_id, mask_token_id, end_id = 5, 1, 2, 3, 4


def segments(docs, seq_len, **options):
    "Each sample's A, B and label, over a corpus whose tokens count up from 10. Also the sentence and document starts."
    lens, firsts = sum(docs, []), np.cumsum([0, *map(len, docs)])
    data = fd.Corpus(np.arange(sum(lens)) + 10, np.cumsum([0, *lens]), firsts, Counting)
    dataset = fd.BertDataset(data, seq_len, whole_word=False, seed=0, **options)
    x, types, mask, y, *label = everything(dataset)
    assert not types[~mask].any() and (x[~mask] == 5).all()
    found = []
    for i, row in enumerate(x.where(y == -100, y)):
        (cls, *a, sep), b = (row[mask[i] & (types[i] == o)].tolist() for o in (0, 1))
        assert (cls, sep) == (1, 2) and b[-1:] in ([], [2]) and a
        found.append((a, b[:-1], int(label[0][i]) if label else None))
    return found, set(data.offsets + 10), data.offsets[firsts] + 10


@given(st.lists(st.lists(st.integers(0, 30), max_size=6), min_size=1, max_size=5), st.integers(5, 40),
       st.sampled_from([None, 'order']), st.sampled_from([0, 0.5]))
def test_d07_d11_bert_samples_hold_every_token_once_and_stay_in_their_document(docs, seq_len, pairs, short):
    found, _, starts = segments([*docs, [2]], seq_len, pairs=pairs, short_seq_prob=short)
    samples = [b + a if label == 1 else a + b for a, b, label in found]
    assert sum(samples, []) == list(range(10, starts[-1]))
    assert all(starts.searchsorted(o[0], 'right') == starts.searchsorted(o[-1], 'right') for o in samples)


@pytest.mark.parametrize('pairs', ['order', 'next'])
def test_pairs_are_whole_sentences_and_half_are_labelled_1(pairs):
    rng = random.Random(0)
    docs = [[rng.randint(2, 9) for _ in range(rng.randint(2, 4))] for _ in range(3000)]
    found, edges, starts = segments(docs, 64, pairs=pairs, short_seq_prob=0)
    assert np.mean([label for *_, label in found]) == pytest.approx(0.5, abs=0.03)
    for a, b, label in found:
        assert {a[0], a[-1] + 1, b[0], b[-1] + 1} <= edges and b == list(range(b[0], b[-1] + 1))
        if not label: assert b[0] == a[-1] + 1
        elif pairs == 'order': assert a[0] == b[-1] + 1
        else: assert starts.searchsorted(a[0], 'right') != starts.searchsorted(b[0], 'right')


@pytest.mark.parametrize('short', [0.1, 0.3, 0.4, 0.9])
def test_d06_short_samples_come_at_the_rate_asked_for_and_at_any_length(short):
    data = fd.Corpus(np.full(400_000, 100), np.arange(400_001), [0, 400_000], TOK)
    lens = fd.BertDataset(data, 64, short_seq_prob=short, seed=0).batch(range(6000))[2].sum(1) - 3
    assert (lens < 61).float().mean() == pytest.approx(short * 59 / 60, abs=0.02)
    assert chisquare(lens[lens < 61].bincount()[2:].numpy()).pvalue > 1e-3


def test_p14_p25_d03_d05_a_sample_map_is_exact_in_length_or_refused_at_once():
    assert [len(fd.BertDataset(corpus(), 40, n_items=n)) for n in (1, 500)] == [1, 500]
    once, thrice = (fd.BertDataset(corpus(), 40, short_seq_prob=0, epochs=n) for n in (1, 3))
    assert len(thrice) == 3 * len(once) and once.signature != fd.BertDataset(corpus(), 40, None, 0).signature
    with pytest.raises(ValueError, match='two tokens that a pair needs'):
        fd.BertDataset(repeated([100], 9), 40, n_items=5)
    with pytest.raises(ValueError, match='no tokens'): fd.BertDataset(repeated([], 9), 40, n_items=5)
    with pytest.raises(ValueError, match='would be empty'): repeated([100], 3).split('98,1,1')


def rebuilt(dataset):
    "Each row's tokens and where its spans were, from its input and target alone"
    found, paper = [], dataset.options['style'] == 'paper'
    for x, shifted, mask, y in zip(*everything(dataset)):
        *target, eos = y[y != -100].tolist()
        assert eos == 1 and shifted[:len(target) + 1].tolist() == [0 if paper else 2, *target]
        assert not paper or x[mask][-1] == 1
        spans = {}
        for token in target:
            if token in TOK.sentinel_ids and token != 260 or token == 260 and 260 not in x[mask][x[mask] == 260][1:]:
                span = spans[token] = []
            else: span.append(token)
        kept = x[mask].tolist()[:-1 if paper else None]
        assert all(spans.values()) and [o for o in kept if o in spans] == list(spans)
        found.append([(t, o in spans) for o in kept for t in spans.get(o, [o])])
    return found


@given(ids, st.integers(3, 60), st.sampled_from([0.05, 0.15, 0.4]), st.sampled_from(['paper', 'megatron']))
def test_p08_d13_d14_t5_input_and_target_rebuild_the_row(row, seq_len, rate, style):
    if row.count(260) > 2 or row.count(SEP) + row.count(0) + row.count(1) > len(row) / 3:
        row = [o for o in row if o != 260] or [0]
    dataset = fd.T5Dataset(repeated(row, 3), seq_len, style, rate, seed=0)
    assert [token for o in rebuilt(dataset) for token, _ in o] == row * 3
    if style == 'megatron': assert not any(hidden and token < 3 for o in rebuilt(dataset) for token, hidden in o)


def test_p12_the_papers_rows_have_fixed_lengths_spare_specials_and_favour_no_place():
    data = fd.ByteTextTokenizer(add_eos=True, extra_ids=30).encode_batch(sentences(4000))
    dataset = fd.T5Dataset(data, 512, seed=0)
    x, _, mask, y = (o[:-1] for o in everything(dataset))
    assert (x.shape[1], y.shape[1]) == (512, 114) and mask.all() and (y[:, :-1] > 2).all()
    assert (y >= 259).sum(1).unique().tolist() == [28]
    short = fd.T5Dataset(repeated([100] * 12, 3000), 12, seed=0)
    hits = np.array([[hidden for _, hidden in o] for o in rebuilt(short)]).mean(0)
    assert short.raw_len == 12 and 0.6 * hits.mean() < hits.min() and hits.max() < 1.5 * hits.mean()


def test_the_papers_span_lengths_are_those_of_a_random_composition():
    rng, rows = random.Random(0), rebuilt(fd.T5Dataset(repeated([100] * 568, 400), 512, seed=0))
    ours = Counter(min(n, 9) for row in rows for n in runs(hidden for _, hidden in row))
    theirs = Counter(min(n, 9) for _ in rows for n in np.diff([0, *sorted(rng.sample(range(1, 85), 27)), 85]))
    assert max(abs(ours[n] - theirs[n]) for n in range(1, 10)) < 0.02 * theirs.total()


def test_p10_too_few_sentinels_or_missing_specials_say_how_to_add_them():
    with pytest.raises(ValueError, match='can need 28 sentinels.* has 2.*extra_ids='):
        fd.t5_dls(sentences(200), tok=fd.ByteTextTokenizer(extra_ids=2))
    with pytest.raises(ValueError, match='add_special_tokens'): fd.mlm_dls(sentences(200), tok=fd.VocabTokenizer())
    assert fd.t5_dls(sentences(200), 2048, style='megatron').one_batch()[0].shape[1] == 2048
