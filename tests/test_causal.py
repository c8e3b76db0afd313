"Causal batches against plain lists"
import numpy as np
import pandas as pd
import pytest
import torch
from helpers import TOK, everything, listed, sentences
from hypothesis import given
from hypothesis import strategies as st

import fastdata as fd

IGNORE = -100
FIELDS = 'prompt', 'completion'
lengths = st.lists(st.integers(0, 14), min_size=1, max_size=12).filter(lambda lens: sum(lens) > 8)


def counting(lens):
    "Documents of `lens`, whose tokens count up from 1"
    return fd.Corpus(np.arange(1, sum(lens) + 1), np.cumsum([0, *lens]))


@given(lengths, st.integers(1, 8), st.none() | st.integers(1, 4))
def test_every_token_after_the_first_is_a_target_once(lens, seq_len, streams):
    x, y = everything(fd.LMDataset(counting(lens), seq_len, streams))
    assert torch.equal(x[y != IGNORE] + 1, y[y != IGNORE])
    in_streams = y.view(-1, streams or 1, seq_len).transpose(0, 1)
    assert in_streams[in_streams != IGNORE].tolist() == list(range(2, sum(lens) + 1))


@pytest.mark.parametrize('kind', [fd.PackedDataset, fd.DocumentDataset])
@given(lengths, st.integers(1, 9), st.integers(0, 3))
def test_documents_keep_every_token_and_no_target_crosses_between_them(kind, lens, seq_len, epoch):
    dataset = kind(counting(lens), seq_len)
    dataset.set_epoch(epoch)
    x, *_, y = everything(dataset)
    tokens = set(range(1, sum(lens) + 1))
    first_tokens = set(np.cumsum([1, *lens]))
    assert sorted(x[x > 0].tolist()) == sorted(tokens)
    assert torch.equal(x[y != IGNORE] + 1, y[y != IGNORE])
    assert sorted(y[y != IGNORE].tolist()) == sorted(tokens - first_tokens)


@given(st.lists(st.integers(0, 90), min_size=1, max_size=12).filter(any), st.integers(1, 100))
def test_positions_restart_with_each_packed_document(lens, seq_len):
    x, positions, doc_ids, _ = everything(fd.PackedDataset(counting(lens), seq_len))
    assert torch.equal(doc_ids > 0, x > 0)
    for row_positions, row_docs in zip(positions, doc_ids):
        for doc in row_docs.unique():
            found = row_positions[row_docs == doc].tolist()
            assert found == list(range(len(found)))


@pytest.mark.parametrize('overflow, kept',
                         [('truncate', [1, 2, 3, 4, 12, 13, 14]), ('drop', [12, 13, 14])])
def test_lossy_packing_reports_its_count(overflow, kept):
    with pytest.warns(fd.DataWarning, match='^1 texts'):
        dataset = fd.PackedDataset(counting([11, 2, 1]), 4, overflow)
    x, *_, y = everything(dataset)
    assert sorted(x[x > 0].tolist()) == kept
    assert dataset.n_overflowed == 1
    assert 5 not in y


def test_packing_can_refuse_a_long_document():
    with pytest.raises(ValueError, match='text 0 with 11'):
        fd.PackedDataset(counting([11, 2, 1]), 4, 'raise')


def test_packing_that_would_keep_only_empty_documents_is_refused():
    with pytest.raises(ValueError, match='raise seq_len'), pytest.warns(fd.DataWarning):
        fd.PackedDataset(counting([11, 0]), 4, 'drop')


@pytest.mark.parametrize('tok', [None, fd.ByteTextTokenizer(), fd.VocabTokenizer(split='chars')])
def test_each_real_end_has_one_separator(tok):
    dls = fd.lm_dls(['ab', 'cdefgh'], 4, tok=tok, valid=['ab'])
    _, y = everything(dls.train_ds)
    eos = dls.tok.itos[dls.tok.eos_token_id]
    assert dls.tok.decode(y.flatten(), specials=True) == f'b{eos}cdefgh{eos}'


@pytest.mark.parametrize('tok, text', [
    (None, 'a x\na</s>b x\nb</s>'),
    (fd.VocabTokenizer(), 'a x <eos> a <eos> b x <eos> b <eos>')])
def test_files_and_lost_line_ends_get_separators(tmp_path, tok, text):
    for name in 'ab': (tmp_path / name).write_text(f'{name} x\n{name}')
    corpus = fd.lm_dls(tmp_path, 2, tok=tok, valid=tmp_path).train_ds.corpus
    assert corpus.tok.decode(corpus.tokens, specials=True) == text


def test_shifted_and_unshifted_labels_score_the_same_pairs():
    dataset = fd.LMDataset(fd.Corpus.from_seqs([range(10, 15)]), 4)
    keywords = dataset.as_dict(dataset.batch([0]))
    assert {name: tensor.tolist() for name, tensor in keywords.items()} == dict(
        input_ids=[[10, 11, 12, 13]],
        labels=[[IGNORE, 11, 12, 13]],
        shift_labels=[[11, 12, 13, 14]])


def test_an_eos_that_is_also_the_pad_id_is_scored(pretrained):
    tok = fd.HFTokenizer(pretrained('openai-community/gpt2'), add_eos=True)
    x, y = everything(fd.DocumentDataset(tok.encode_batch(['a', 'a b c']), 8))
    assert x[0].tolist() == [64, 50256, 50256, 50256]
    assert y[0].tolist() == [50256, IGNORE, IGNORE, IGNORE]


@pytest.mark.parametrize('call, message', [
    (lambda: fd.LMDataset(counting([10]), 16), 'at least 17 are needed'),
    (lambda: fd.BatchDL(fd.LMDataset(counting([10]), 4), 8, drop_last=True), 'drop_last=False'),
    (lambda: fd.lm_dls(['a' * 40], 4, valid=0.001), 'Part 2 .* would be empty'),
    (lambda: fd.lm_dls(['a' * 40], 4, valid=1.0), 'pass valid=0 and use dls.test_dl'),
    (lambda: fd.lm_dls(['a' * 40], 4, valid=0.02), 'validation split')])
def test_too_little_data_is_an_error(call, message):
    with pytest.raises(ValueError, match=message): call()


def test_too_few_rows_make_a_smaller_batch():
    assert [len(x) for x, _ in fd.BatchDL(fd.LMDataset(counting([10]), 4), 8)] == [3]


def test_ranks_with_no_row_of_their_own_step_and_score_nothing():
    dataset = fd.LMDataset(counting([5]), 4)
    ranks = [list(fd.BatchDL(dataset, 8, rank=rank, world_size=4)) for rank in range(4)]
    assert [len(batches) for batches in ranks] == [1] * 4
    assert sum((y != IGNORE).sum() for (_, y), in ranks) == 4


def test_every_kind_of_source_gives_the_same_batches(tmp_path):
    texts = sentences(50)
    tok = fd.ByteTextTokenizer(add_eos=True)
    frame = pd.DataFrame({'text': texts})
    frame.to_csv(tmp_path / 'a.csv')
    corpus = tok.encode_batch(texts)
    corpus.save(tmp_path / 'a')

    def batches(source): return [listed(dl) for dl in fd.lm_dls(source, 16, seed=1).loaders]

    for source in [frame, tmp_path / 'a.csv', corpus, str(tmp_path / 'a'),
                   fd.read_and_prepare_data(frame, tok=tok),
                   frame.assign(tokenized=frame.text.map(tok))]:
        assert batches(source) == batches(texts)


@given(lengths, st.sampled_from([0.3, 0.5]))
def test_training_and_validation_share_no_token_and_lose_none(lens, valid):
    dls = fd.lm_dls(counting([*lens, 8]), 2, valid=valid)
    tokens = [*dls.train_ds.corpus.tokens, *dls.valid_ds.corpus.tokens]
    assert tokens == list(range(1, sum(lens) + 9))


@pytest.mark.parametrize('make', [fd.lm_dls, fd.mlm_dls, fd.bert_dls, fd.t5_dls])
@pytest.mark.parametrize('words', [False, True])
def test_training_validation_and_test_files_are_prepared_alike(tmp_path, make, words):
    path = tmp_path / 'a.txt'
    path.write_text('\n'.join(sentences(30)))
    specials = '<unk> <eos> <mask> <cls> <sep> <extra_id_0>'.split()
    dls = make(path, 16, tok=fd.VocabTokenizer(specials=specials) if words else None, valid=path)
    assert dls.train_ds.corpus.digest == dls.valid_ds.corpus.digest
    assert listed(dls.test_dl(path, with_labels=True)) == listed(dls.valid)


@pytest.mark.parametrize('own_ends, eos, text', [(dict(add_bos=True), None, '<s>ab'),
                                                 (dict(add_bos=True), True, '<s>ab</s>'),
                                                 (dict(add_eos=True), False, 'ab')])
def test_the_option_eos_overrides_the_tokenizer(own_ends, eos, text):
    dls = fd.lm_dls(['ab'] * 20, 4, tok=fd.ByteTextTokenizer(**own_ends), eos=eos)
    assert dls.tok.decode(dls.train_ds.corpus[0], specials=True) == text


def test_a_count_for_validation_is_of_texts(tmp_path):
    path = tmp_path / 'a.txt'
    path.write_text(''.join(f'line {i}\n' for i in range(20)))
    assert len(fd.lm_dls(path, 4, valid=3, unit='line').valid_ds.corpus) == 3
    with pytest.raises(ValueError, match='this is one text'): fd.lm_dls(path, 4, valid=3)


def test_options_that_cannot_apply_are_refused(tmp_path):
    (tmp_path / 'a.txt').write_text('line\n' * 20)
    with pytest.raises(ValueError, match="no column 'nope'"):
        fd.lm_dls(fd.read_and_prepare_data(tmp_path), field='nope')
    with pytest.raises(ValueError, match='eos cannot change'):
        fd.lm_dls(counting([50]), 4, eos=True)
    with pytest.raises(ValueError, match='multiple of'):
        fd.lm_dls(['ab'] * 20, 10, layout='texts', pad_to_multiple=8)


def test_a_file_gets_the_subwords_of_its_whole_text(tmp_path, pretrained):
    theirs = pretrained('openai-community/gpt2')
    ends = ['\n', '\n\n\n', ' \n', '\n    ']
    text = ''.join(line + ends[i % 4] for i, line in enumerate(sentences(5000)))
    (tmp_path / 'a.txt').write_text(text)
    corpus = fd.lm_dls(tmp_path, tok=theirs, valid=tmp_path).train_ds.corpus
    assert len(corpus) > 3
    assert corpus.tokens.tolist() == [*theirs.encode(text), theirs.eos_token_id]


def test_a_vocabulary_sees_only_the_training_split():
    dls = fd.lm_dls(['a b a b'] * 9 + ['a z z z'], 4, tok=fd.VocabTokenizer())
    assert dls.tok.vocab.freqs == {'a': 18, 'b': 18}
    assert dls.tok.decode(dls.valid_ds.corpus[0]) == 'a <unk> <unk> <unk>'


@pytest.mark.parametrize('pack', [False, True])
def test_only_completions_are_scored_even_when_split(pack):
    rows = [dict(prompt='p' * i, completion='c' * (i % 5)) for i in range(1, 20)]
    dls = fd.lm_dls(rows, 8, field=FIELDS, valid=rows, pack=pack, overflow='split')
    for dl in dls.train, dls.test_dl(rows, with_labels=True):
        scored = ''.join(dls.tok.decode(y.flatten(), specials=True) for *_, y in dl)
        assert scored.count('</s>') == 19
        assert scored.replace('</s>', '') == ''.join(row['completion'] for row in rows)


@pytest.mark.parametrize('pack', [False, True])
def test_a_completion_is_never_scored_without_its_prompt(pack):
    rows = [dict(prompt='p' * i, completion='abc') for i in range(1, 12)]
    with pytest.warns(fd.DataWarning, match='14 texts'):
        dls = fd.lm_dls(rows, 8, field=FIELDS, valid=rows, pack=pack)
    found = sorted((TOK.decode(x), TOK.decode(y, specials=True)) for x, *_, y in dls.train_ds)
    assert found == [('pabc', 'abc</s>'), ('ppabc', 'abc</s>'), ('pppabc', 'abc</s>'),
                     ('ppppabc', 'abc</s>'), ('pppppabc', 'abc'), ('ppppppab', 'ab'),
                     ('pppppppa', 'a')]
    with pytest.raises(ValueError, match='Every prompt fills'), pytest.warns(fd.DataWarning):
        fd.lm_dls(rows[8:], 8, field=FIELDS, valid=1, pack=pack)


@pytest.mark.parametrize('pack', [False, True])
def test_a_long_prompt_keeps_its_end_in_one_row(pack):
    dl = fd.lm_dls(['abcdef'] * 40, 8, pack=pack).test_dl(['0123456789', 'ab'])
    with pytest.warns(fd.DataWarning, match='1 prompts'): x, *_ = dl.one_batch()
    assert TOK.decode(x) == ['23456789', 'ab']
    assert len(dl.dataset[1][0]) == 8


@pytest.mark.parametrize('name', ['FacebookAI/roberta-base', 'openai-community/gpt2'])
def test_texts_that_stand_alone_start_as_their_tokenizer_starts_them(pretrained, name):
    theirs = pretrained(name)
    rows = [dict(prompt='Q: why?', completion=' So.')] * 20
    x, _ = fd.lm_dls(rows, 16, tok=theirs, field=FIELDS, valid=rows).train_ds[0]
    expected = [token for token in theirs('Q: why? So.').input_ids if token != theirs.eos_token_id]
    assert x[:-1].tolist() == expected


def test_ids_without_a_tokenizer_are_counted_over_both_splits_and_only_when_asked():
    dls = fd.lm_dls(counting([10] * 20), 8)
    mix = fd.MixedDataset([dls.train_ds] * 2, [1, 1])
    assert 'vocab_size' not in vars(dls.train_ds.corpus)
    assert dls.train_ds.new_empty().vocab_size == 201
    assert dls.valid_ds.vocab_size == 201
    assert mix.vocab_size == 201


def test_a_row_of_the_copy_task_is_two_equal_halves():
    x, y = everything(fd.TwinSequence(200, 500, seed=0))
    assert torch.equal(x[:, :100], x[:, 100:])
    assert not x[:, 0].any()
    assert torch.equal(y, x.roll(-1, 1))


def test_the_copy_task_can_leave_its_first_half_unscored():
    x, y = fd.TwinSequence(6, mask=True)[0]
    assert y.tolist() == [IGNORE, IGNORE, IGNORE, x[1], x[2], 0]


def test_the_copy_task_draws_its_symbols_evenly():
    x, _ = everything(fd.TwinSequence(200, 500, seed=0))
    zeros, *counts = x[:, 1:100].flatten().bincount().tolist()
    assert zeros == 0
    assert len(counts) == 127
    assert 310 < min(counts) <= max(counts) < 470


def test_without_a_seed_the_copy_task_follows_torchs():
    dataset = fd.TwinSequence(10)

    def two_draws():
        torch.manual_seed(5)
        return listed([dataset[0], dataset[0]])

    first, second = two_draws()
    assert first != second
    assert two_draws() == [first, second]


def test_with_a_seed_the_copy_task_leaves_torchs_generator_alone():
    state = torch.get_rng_state()
    list(fd.BatchDL(fd.TwinSequence(10, seed=1), shuffle=True, seed=0, num_workers=1))
    assert torch.equal(state, torch.get_rng_state())
