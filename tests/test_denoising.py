"Masked LM, BERT and T5 samples: their rules, and their distributions against a plain oracle"
import random
from collections import Counter
from itertools import groupby
from typing import NamedTuple

import numpy as np
import pytest
import torch
from helpers import TOK, corpus, everything, sentences
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chi2_contingency, chisquare

import fastdata as fd

IGNORE = -100
PAD, EOS, BOS = 0, 1, 2
MASK, CLS, SEP = TOK.mask_token_id, TOK.cls_token_id, TOK.sep_token_id
SPACE = 35
LETTERS = [100, 101, 102, 103, 104, 105]
SENTINEL = TOK.sentinel_ids[1]
any_row = st.lists(st.sampled_from([PAD, EOS, SEP, SENTINEL, SPACE, SPACE, *LETTERS]),
                   min_size=1, max_size=150)


def repeated(row, n, tok=TOK): return fd.Corpus.from_seqs([row] * n, tok)
def run_lengths(flags): return [len(list(run)) for chosen, run in groupby(flags) if chosen]


def masked_copies(row, n, tok=TOK, **options):
    "x and y for `n` copies of `row`, with no CLS or SEP"
    tok = tok.with_ends(True, True)  # a tokenizer that adds its own ends gets none from the task
    dataset = fd.MaskedLMDataset(repeated(row, n, tok), len(row), 'texts', seed=0, **options)
    x, _, y = everything(dataset)
    return x, y


def oracle(sizes, rate, odds, rng):
    "Megatron's way of choosing spans of words of `sizes`, on a circle: which tokens are chosen"
    budget = max(1, int(rate * sum(sizes) + rng.random()))
    taken = set()
    for start in rng.sample(range(len(sizes)), len(sizes)):
        length, = rng.choices(range(1, len(odds) + 1), odds)
        span = [(start + i) % len(sizes) for i in range(length)]
        while sum(sizes[word] for word in span) > budget: span.pop()
        if taken.isdisjoint(span):
            taken.update(span)
            budget -= sum(sizes[word] for word in span)
    return [word in taken for word, size in enumerate(sizes) for _ in range(size)]


@pytest.mark.parametrize('whole_word', [False, True])
@pytest.mark.parametrize('law, odds', [
    ('inverse', [6, 3, 2]),
    ('long', [2, 3, 6]),
    ('geometric', [0.2 * 0.8**i for i in range(9)] + [0.8**9])])
def test_span_lengths_match_the_oracle(whole_word, law, odds):
    words = [' ' + 'abcd'[:1 + i % 3] for i in range(60)]
    row = TOK(''.join(words)).tolist()
    _, y = masked_copies(row, 1500, whole_word=whole_word, span_law=law, max_ngram=len(odds))
    sizes = [len(word) for word in words] if whole_word else [1] * len(row)
    rng = random.Random(0)

    def counted(rows): return Counter(min(n, 12) for chosen in rows for n in run_lengths(chosen))

    ours = counted((y != IGNORE).tolist())
    theirs = counted(oracle(sizes, 0.15, odds, rng) for _ in range(1500))
    table = [[ours[n], theirs[n]] for n in sorted(ours | theirs)]
    assert chi2_contingency(table).pvalue > 1e-3


@pytest.mark.parametrize('max_ngram, shares', [(1, (0.8, 0.1, 0.1)), (4, (0.2, 0.5, 0.3))])
def test_the_rate_the_replacements_and_the_positions_are_as_advertised(max_ngram, shares):
    x, y = masked_copies([100] * 50, 6000, max_ngram=max_ngram, replace=shares)
    is_chosen = y != IGNORE
    assert is_chosen.float().mean() == pytest.approx(0.15, abs=0.002)
    assert chisquare(is_chosen.sum(0).numpy()).pvalue > 1e-3
    chosen = x[is_chosen]
    masked = (chosen == MASK).float().mean()
    kept = (chosen == 100).float().mean()
    assert (masked, 1 - masked - kept, kept) == pytest.approx(shares, abs=0.008)
    assert set(chosen.tolist()) == {MASK, *range(3, 259)}


maskings = st.fixed_dictionaries(dict(mask_prob=st.floats(0.01, 1), whole_word=st.booleans(),
                                      max_ngram=st.integers(1, 5), permute=st.booleans()))


def replacing(row, masking):
    "A dataset of four copies of `row`, in which every chosen token is replaced at random"
    return fd.MaskedLMDataset(repeated(row, 4), 200, 'texts', seed=1, replace=(0, 1, 0), **masking)


@given(any_row, maskings)
def test_the_targets_restore_the_row(row, masking):
    x, mask, y = replacing(row, masking).batch(range(4), 200)
    assert x.where(y == IGNORE, y).tolist() == [[CLS, *row, SEP] + [PAD] * (198 - len(row))] * 4
    assert mask.sum(1).tolist() == [len(row) + 2] * 4


@given(any_row, maskings)
def test_special_tokens_and_padding_are_never_targets_or_replacements(row, masking):
    x, _, y = replacing(row, masking).batch(range(4), 200)
    special = torch.tensor(TOK.special_ids)
    assert not torch.isin(y, special).any()
    assert not torch.isin(x[y != IGNORE], special).any()


@given(any_row, maskings)
def test_a_row_has_a_target_if_any_of_it_is_ordinary(row, masking):
    dataset = replacing(row, masking)
    _, _, y = dataset.batch(range(4), 200)
    has_ordinary = not set(row) <= set(TOK.special_ids)
    assert (y != IGNORE).any(1).tolist() == [has_ordinary] * 4
    assert dataset.loss_func(torch.zeros(4, 200, TOK.vocab_size), y).isfinite()


@given(any_row, maskings)
def test_masks_do_not_pile_up_in_the_corpus(row, masking):
    dataset = replacing(row, masking)
    first, *_ = everything(dataset)
    second, *_ = everything(dataset)
    assert torch.equal(first, second)
    assert dataset.corpus.tokens.tolist() == row * 4


def test_permuting_shuffles_as_many_tokens_as_are_masked():
    x, y = masked_copies(list(range(10, 110)), 20, permute=True, replace=(1, 0, 0), max_ngram=3,
                         span_law='geometric')
    moved = (y != IGNORE) & (x != MASK)
    assert (x == MASK).sum(1).tolist() == [15] * 20
    assert moved.sum(1).tolist() == [15] * 20
    assert (x != y)[moved].float().mean() > 0.8
    for seen, original, places in zip(x, y, moved):
        assert sorted(seen[places].tolist()) == sorted(original[places].tolist())


def test_a_rate_of_0_gives_no_targets():
    _, y = masked_copies(list(range(10, 110)), 2, mask_prob=0)
    assert (y == IGNORE).all()


@pytest.mark.parametrize('name', [None, 'google-bert/bert-base-uncased', 'google-t5/t5-small',
                                  'FacebookAI/roberta-base'])
def test_the_pieces_of_a_word_go_together(pretrained, name):
    tok = TOK if name is None else fd.HFTokenizer(pretrained(name))
    text = 'so unaffable and hyperparameterized here'
    words = [tok(' ' + word).tolist() for word in text.split()]
    sizes = [len(pieces) for pieces in words]
    assert max(sizes) >= 3
    dataset = fd.MaskedLMDataset(repeated(sum(words, []), 200, tok), 64, 'texts', seed=0,
                                 whole_word=True, mask_prob=0.5, replace=(0, 0, 1))
    x, _, y = everything(dataset)
    is_text = ~torch.isin(x[0], torch.tensor(tok.special_ids))
    for chosen in (y != IGNORE)[:, is_text].split(sizes, 1):
        assert chosen.any()
        assert torch.equal(chosen.all(1), chosen.any(1))


def test_unknown_word_starts_are_refused():
    from tokenizers import Tokenizer, models
    tok = fd.HFTokenizer(Tokenizer(models.BPE({'a': 0, 'b': 1}, [])))
    with pytest.raises(ValueError, match='whole_word=False'):
        fd.MaskedLMDataset(tok.encode_batch(['ab']), 4, whole_word=True, replace=(0, 1, 0))


def test_masks_differ_by_row_epoch_and_seed():
    def masks(seed, epoch):
        dataset = fd.MaskedLMDataset(repeated([100] * 64, 8), 66, seed=seed)
        dataset.set_epoch(epoch)
        _, _, y = everything(dataset)
        return set(map(tuple, y.tolist()))

    assert masks(0, 0) == masks(0, 0)
    assert len(masks(0, 0) | masks(0, 1) | masks(1, 0)) == 24


class Counting:
    "A tokenizer of 100,000 ids, in which padding is not 0"
    vocab_size = 100_000
    cls_token_id, sep_token_id, mask_token_id, end_id, pad_token_id = special_ids = [1, 2, 3, 4, 5]
    framing = fd.ByteTextTokenizer().framing


FIRST_ID = 10


def counting(docs):
    "Documents with sentences of the lengths `docs`, whose tokens count up from `FIRST_ID`"
    lens = sum(docs, [])
    return fd.Corpus(np.arange(sum(lens)) + FIRST_ID, np.cumsum([0, *lens]),
                     np.cumsum([0, *map(len, docs)]), Counting)


def document_of(token, data):
    return data.offsets[data.docs].searchsorted(token - FIRST_ID, 'right')


class Pair(NamedTuple):
    a: list
    b: list
    label: int | None


def bert_pairs(data, seq_len, **options):
    "Each sample before it was masked, once its special tokens and padding have been checked"
    dataset = fd.BertDataset(data, seq_len, whole_word=False, seed=0, **options)
    x, types, mask, y, *labels = everything(dataset)
    assert not types[~mask].any()
    assert (x[~mask] == Counting.pad_token_id).all()
    found = []
    for i, row in enumerate(x.where(y == IGNORE, y)):
        cls, *a, sep = row[mask[i] & (types[i] == 0)].tolist()
        assert (cls, sep) == (Counting.cls_token_id, Counting.sep_token_id)
        assert a
        b = row[types[i] == 1].tolist()
        if b: assert b.pop() == Counting.sep_token_id
        found.append(Pair(a, b, int(labels[0][i]) if labels else None))
    return found


@given(st.lists(st.lists(st.integers(0, 30), max_size=6), min_size=1, max_size=5),
       st.integers(5, 40), st.sampled_from([None, 'order']), st.sampled_from([0, 0.5]))
def test_bert_samples_hold_every_token_once_and_stay_in_their_document(docs, seq_len, pairs, short):
    data = counting([*docs, [2]])
    found = bert_pairs(data, seq_len, pairs=pairs, short_seq_prob=short)
    samples = [b + a if label == 1 else a + b for a, b, label in found]
    assert sum(samples, []) == data.tokens.tolist()
    for sample in samples: assert document_of(sample[0], data) == document_of(sample[-1], data)


@pytest.mark.parametrize('pairs', ['order', 'next'])
def test_pairs_are_whole_sentences_and_half_are_labelled_1(pairs):
    rng = random.Random(0)
    data = counting([[rng.randint(2, 9) for _ in range(rng.randint(2, 4))] for _ in range(3000)])
    sentence_edges = set(data.offsets + FIRST_ID)
    found = bert_pairs(data, 64, pairs=pairs, short_seq_prob=0)
    assert np.mean([pair.label for pair in found]) == pytest.approx(0.5, abs=0.03)
    for a, b, label in found:
        assert {a[0], a[-1] + 1, b[0], b[-1] + 1} <= sentence_edges
        assert b == list(range(b[0], b[-1] + 1))
        if label == 0: assert b[0] == a[-1] + 1
        elif pairs == 'order': assert a[0] == b[-1] + 1
        else: assert document_of(a[0], data) != document_of(b[0], data)


@pytest.mark.parametrize('short', [0.1, 0.3, 0.4, 0.9])
def test_short_samples_come_at_the_rate_asked_for_and_at_any_length(short):
    data = fd.Corpus(np.full(400_000, 100), np.arange(400_001), [0, 400_000], TOK)
    _, _, mask, *_ = fd.BertDataset(data, 64, short_seq_prob=short, seed=0).batch(range(6000))
    lens = mask.sum(1) - 3
    assert (lens < 61).float().mean() == pytest.approx(short * 59 / 60, abs=0.02)
    assert chisquare(lens[lens < 61].bincount()[2:].numpy()).pvalue > 1e-3


@pytest.mark.parametrize('n_items', [1, 500])
def test_a_sample_map_has_exactly_the_items_asked_for(n_items):
    assert len(fd.BertDataset(corpus(), 40, n_items=n_items)) == n_items


def test_each_epoch_of_a_sample_map_is_a_whole_pass():
    once, thrice = (fd.BertDataset(corpus(), 40, short_seq_prob=0, epochs=n) for n in (1, 3))
    assert len(thrice) == 3 * len(once)


def test_samples_with_and_without_pairs_have_different_signatures():
    paired, single = (fd.BertDataset(corpus(), 40, pairs, 0) for pairs in ('order', None))
    assert paired.signature != single.signature


@pytest.mark.parametrize('call, message', [
    (lambda: fd.BertDataset(repeated([100], 9), 40, n_items=5), 'two tokens that a pair needs'),
    (lambda: fd.BertDataset(repeated([], 9), 40, n_items=5), 'no tokens'),
    (lambda: repeated([100], 3).split('98,1,1'), 'would be empty')])
def test_a_corpus_that_can_give_no_samples_is_refused_at_once(call, message):
    with pytest.raises(ValueError, match=message): call()


def rebuilt(dataset):
    "Each row's tokens, each with whether it was hidden, from the input and the target alone"
    as_in_paper = dataset.options['style'] == 'paper'
    sentinels = set(TOK.sentinel_ids) - set(dataset.corpus.tokens.tolist())  # the rest are text
    found = []
    for x, decoder_input, mask, y in zip(*everything(dataset)):
        *target, end = y[y != IGNORE].tolist()
        assert end == EOS
        assert decoder_input[:len(target) + 1].tolist() == [PAD if as_in_paper else BOS, *target]
        inputs = x[mask].tolist()
        if as_in_paper: assert inputs.pop() == EOS
        spans = {}
        for token in target:
            if token in sentinels: span = spans[token] = []
            else: span.append(token)
        assert all(spans.values())
        assert [token for token in inputs if token in spans] == list(spans)
        found.append([(token, name in spans)
                      for name in inputs for token in spans.get(name, [name])])
    return found


t5_options = st.fixed_dictionaries(dict(seq_len=st.integers(3, 60),
                                        mask_prob=st.sampled_from([0.05, 0.15, 0.4])))
rows_without_sentinels = any_row.map(lambda row: [SPACE if o == SENTINEL else o for o in row])


@pytest.mark.parametrize('style', ['paper', 'megatron'])
@given(rows_without_sentinels, t5_options)
def test_t5_input_and_target_rebuild_the_row(style, row, options):
    dataset = fd.T5Dataset(repeated(row, 3), style=style, seed=0, **options)
    assert [token for found in rebuilt(dataset) for token, _ in found] == row * 3


@pytest.mark.parametrize('style', ['paper', 'megatron'])
def test_t5_passes_over_a_sentinel_that_the_text_spells_out(style):
    row = [SENTINEL, SPACE, 100] * 40
    dataset = fd.T5Dataset(repeated(row, 3), 60, style, 0.3, seed=0)
    assert [token for found in rebuilt(dataset) for token, _ in found] == row * 3


@given(rows_without_sentinels, t5_options)
def test_megatrons_t5_hides_no_special_token(row, options):
    dataset = fd.T5Dataset(repeated(row, 3), style='megatron', seed=0, **options)
    hidden = {token for found in rebuilt(dataset) for token, is_hidden in found if is_hidden}
    assert hidden.isdisjoint(TOK.special_ids)


def test_the_papers_rows_have_fixed_lengths_and_spare_special_tokens():
    tok = fd.ByteTextTokenizer(add_eos=True, extra_ids=30)
    dataset = fd.T5Dataset(tok.encode_batch(sentences(4000)), 512, seed=0)
    x, _, mask, y = dataset.batch(range(len(dataset) - 1))  # the last row is short
    assert x.shape[1] == 512
    assert mask.all()
    assert y.shape[1] == 114
    assert (y[:, :-1] > BOS).all()
    assert torch.isin(y, torch.tensor(tok.sentinel_ids)).sum(1).unique().tolist() == [28]


def test_the_papers_spans_favour_no_place():
    dataset = fd.T5Dataset(repeated([100] * 12, 3000), 12, seed=0)
    assert dataset.raw_len == 12
    hits = np.mean([[hidden for _, hidden in row] for row in rebuilt(dataset)], 0)
    assert hits.min() > 0.6 * hits.mean()
    assert hits.max() < 1.5 * hits.mean()


def test_the_papers_span_lengths_are_those_of_a_random_composition():
    rng = random.Random(0)
    rows = rebuilt(fd.T5Dataset(repeated([100] * 568, 400), 512, seed=0))

    def composition(): return np.diff([0, *sorted(rng.sample(range(1, 85), 27)), 85])

    ours = Counter(min(n, 9) for row in rows for n in run_lengths(hidden for _, hidden in row))
    theirs = Counter(min(n, 9) for _ in rows for n in composition())
    assert max(abs(ours[n] - theirs[n]) for n in range(1, 10)) < 0.02 * theirs.total()


def test_too_few_sentinels_or_missing_specials_say_how_to_add_them():
    with pytest.raises(ValueError, match='can need 28 sentinels.* has 2.*extra_ids='):
        fd.t5_dls(sentences(200), tok=fd.ByteTextTokenizer(extra_ids=2))
    with pytest.raises(ValueError, match='add_special_tokens'):
        fd.mlm_dls(sentences(200), tok=fd.VocabTokenizer())


def test_the_default_tokenizer_has_enough_sentinels_for_wide_rows():
    x, *_ = fd.t5_dls(sentences(200), 2048, style='megatron').one_batch()
    assert x.shape[1] == 2048
