"Causal batches against plain lists"
import numpy as np
import pandas as pd
import pytest
import torch
from helpers import TOK, everything, listed, sentences
from hypothesis import given
from hypothesis import strategies as st

import fastdata as fd

lens = st.lists(st.integers(0, 14), min_size=1, max_size=12).filter(lambda o: sum(o) > 8)


def counting(lens): return fd.Corpus(np.arange(1, sum(lens) + 1), np.cumsum([0, *lens]))


@given(lens, st.integers(1, 8), st.none() | st.integers(1, 4))
def test_p01_every_token_after_the_first_is_a_target_once(lens, seq_len, streams):
    x, y = everything(fd.LMDataset(counting(lens), seq_len, streams))
    assert torch.equal(x[y != -100] + 1, y[y != -100])
    in_streams = y.view(-1, streams or 1, seq_len).transpose(0, 1)
    assert in_streams[in_streams != -100].tolist() == list(range(2, sum(lens) + 1))


@given(lens, st.integers(1, 9), st.integers(0, 3), st.sampled_from([fd.PackedDataset, fd.DocumentDataset]))
def test_p02_p04_whole_documents_keep_every_token_and_no_target_crosses(lens, seq_len, epoch, kind):
    dataset, firsts = kind(counting(lens), seq_len), set(np.cumsum([1, *lens]))
    dataset.set_epoch(epoch)
    x, *marks, y = everything(dataset)
    assert sorted(x[x > 0].tolist()) == list(range(1, sum(lens) + 1)) and torch.equal(x[y != -100] + 1, y[y != -100])
    assert sorted(y[y != -100].tolist()) == [o for o in range(1, sum(lens) + 1) if o not in firsts]
    for row, positions, docs in zip(x, *marks) if marks else ():
        assert torch.equal(docs > 0, row > 0)
        for doc in docs.unique(): assert positions[docs == doc].tolist() == list(range((docs == doc).sum()))


@pytest.mark.parametrize('overflow, kept', [('truncate', [1, 2, 3, 4, 12, 13, 14]), ('drop', [12, 13, 14])])
def test_p02_lossy_packing_reports_its_count(overflow, kept):
    with pytest.warns(fd.DataWarning, match='^1 texts'): dataset = fd.PackedDataset(counting([11, 2, 1]), 4, overflow)
    x, *_, y = everything(dataset)
    assert sorted(x[x > 0].tolist()) == kept and dataset.n_overflowed == 1 and 5 not in y
    with pytest.raises(ValueError, match='text 0 with 11'): fd.PackedDataset(counting([11, 2, 1]), 4, 'raise')


@pytest.mark.parametrize('tok', [None, fd.ByteTextTokenizer(), fd.VocabTokenizer(split='chars')])
def test_p03_one_separator_for_each_real_end(tok):
    dls = fd.lm_dls(['ab', 'cdefgh'], 4, tok=tok, valid=['ab'])
    y = everything(dls.train_ds)[1].flatten()
    assert dls.tok.decode(y, specials=True) == 'b$cdefgh$'.replace('$', dls.tok.itos[dls.tok.eos_token_id])


def test_p03_files_and_lost_line_ends_get_separators(tmp_path):
    for name in 'ab': (tmp_path / name).write_text(f'{name} x\n{name}')
    for tok, text in (None, 'a x\na</s>b x\nb</s>'), (fd.VocabTokenizer(), 'a x <eos> a <eos> b x <eos> b <eos>'):
        corpus = fd.lm_dls(tmp_path, 2, tok=tok, valid=tmp_path).train_ds.corpus
        assert corpus.tok.decode(corpus.tokens, specials=True) == text


def test_p05_shifted_and_unshifted_labels_score_the_same_pairs():
    dataset = fd.LMDataset(fd.Corpus.from_seqs([range(10, 15)]), 4)
    assert {k: v.tolist() for k, v in dataset.as_dict(dataset.batch([0])).items()} == dict(
        input_ids=[[10, 11, 12, 13]], labels=[[-100, 11, 12, 13]], shift_labels=[[11, 12, 13, 14]])
    x, y = fd.TwinSequence(6, mask=True)[0]
    assert y.tolist() == [-100, -100, -100, x[1], x[2], 0]


def test_p06_an_eos_that_is_also_the_pad_id_is_scored(pretrained):
    tok = fd.HFTokenizer(pretrained('openai-community/gpt2'), add_eos=True)
    x, y = everything(fd.DocumentDataset(tok.encode_batch(['a', 'a b c']), 8))
    assert x[0].tolist() == [64] + [50256] * 3 and y[0].tolist() == [50256, -100, -100, -100]


def test_p14_p15_too_little_data_is_an_error_or_a_smaller_batch():
    with pytest.raises(ValueError, match='at least 17 are needed'): fd.LMDataset(counting([10]), 16)
    assert [len(x) for x, _ in fd.BatchDL(fd.LMDataset(counting([10]), 4), 8)] == [3]
    with pytest.raises(ValueError, match='drop_last=False'):
        fd.BatchDL(fd.LMDataset(counting([10]), 4), 8, drop_last=True)
    with pytest.raises(ValueError, match='Part 2 .* would be empty'): fd.lm_dls(['a' * 40], 4, valid=0.001)
    with pytest.raises(ValueError, match='validation split'): fd.lm_dls(['a' * 40], 4, valid=0.02)
    ranks = [list(fd.BatchDL(fd.LMDataset(counting([5]), 4), 8, rank=i, world_size=4)) for i in range(4)]
    assert [len(o) for o in ranks] == [1] * 4 and sum((y != -100).sum() for (_, y), in ranks) == 4


def test_every_kind_of_source_gives_the_same_batches(tmp_path):
    texts, tok = sentences(50), fd.ByteTextTokenizer(add_eos=True)
    frame, corpus = pd.DataFrame({'text': texts}), tok.encode_batch(texts)
    frame.to_csv(tmp_path / 'a.csv')
    corpus.save(tmp_path / 'a')
    sources = (texts, frame, tmp_path / 'a.csv', corpus, str(tmp_path / 'a'), fd.read_and_prepare_data(frame, tok=tok),
               frame.assign(tokenized=frame.text.map(tok)))
    first, *others = ([listed(dl) for dl in fd.lm_dls(o, 16, seed=1).loaders] for o in sources)
    assert others == [first] * 6


@given(lens, st.sampled_from([0.3, 0.5]))
def test_training_and_validation_share_no_token_and_lose_none(lens, valid):
    dls = fd.lm_dls(counting([*lens, 8]), 2, valid=valid)
    assert [*dls.train_ds.corpus.tokens, *dls.valid_ds.corpus.tokens] == list(range(1, sum(lens) + 9))


@pytest.mark.parametrize('make', [fd.lm_dls, fd.mlm_dls, fd.bert_dls, fd.t5_dls])
@pytest.mark.parametrize('words', [False, True])
def test_training_validation_and_test_files_are_prepared_alike(tmp_path, make, words):
    (path := tmp_path / 'a.txt').write_text('\n'.join(sentences(30)))
    tok = fd.VocabTokenizer(specials='<unk> <eos> <mask> <cls> <sep> <extra_id_0>'.split()) if words else None
    dls = make(path, 16, tok=tok, valid=path)
    test = dls.test_dl(path, with_labels=True)
    assert dls.train_ds.corpus.digest == dls.valid_ds.corpus.digest and listed(test) == listed(dls.valid)


def test_the_options_for_ends_and_splits_are_applied(tmp_path):
    for own, eos, text in [((True, False), None, '<s>ab'), ((True, False), True, '<s>ab</s>'),
                           ((False, True), False, 'ab')]:
        dls = fd.lm_dls(['ab'] * 20, 4, tok=fd.ByteTextTokenizer(True, *own), eos=eos)
        assert dls.tok.decode(dls.train_ds.corpus[0], specials=True) == text
    (tmp_path / 'a.txt').write_text('line\n' * 20)
    assert len(fd.lm_dls(tmp_path / 'a.txt', 4, valid=3, unit='line').valid_ds.corpus) == 3
    with pytest.raises(ValueError, match='this is one text'): fd.lm_dls(tmp_path / 'a.txt', 4, valid=3)
    with pytest.raises(ValueError, match="no column 'nope'"):
        fd.lm_dls(fd.read_and_prepare_data(tmp_path), field='nope')
    with pytest.raises(ValueError, match='eos cannot change'): fd.lm_dls(counting([50]), 4, eos=True)
    with pytest.raises(ValueError, match='multiple of'): fd.lm_dls(['ab'] * 20, 10, layout='texts', pad_to_multiple=8)


def test_a_file_gets_the_subwords_of_its_whole_text(tmp_path, pretrained):
    theirs, ends = pretrained('openai-community/gpt2'), ['\n', '\n\n\n', ' \n', '\n    ']
    (tmp_path / 'a.txt').write_text(text := ''.join(o + ends[i % 4] for i, o in enumerate(sentences(5000))))
    corpus = fd.lm_dls(tmp_path, tok=theirs, valid=tmp_path).train_ds.corpus
    assert len(corpus) > 3 and corpus.tokens.tolist() == [*theirs.encode(text), theirs.eos_token_id]


def test_a_vocabulary_sees_only_the_training_split():
    dls = fd.lm_dls(['a b a b'] * 9 + ['a z z z'], 4, tok=fd.VocabTokenizer())
    assert dls.tok.vocab.freqs == {'a': 18, 'b': 18} and dls.tok.decode(dls.valid_ds.corpus[0]) == 'a <unk> <unk> <unk>'


@pytest.mark.parametrize('pack', [False, True])
def test_only_completions_are_scored_even_when_split(pack):
    rows = [dict(prompt='p' * i, completion='c' * (i % 5)) for i in range(1, 20)]
    dls = fd.lm_dls(rows, 8, field=('prompt', 'completion'), valid=rows, pack=pack, overflow='split')
    for dl in dls.train, dls.test_dl(rows, with_labels=True):
        scored = ''.join(dls.tok.decode(y.flatten(), specials=True) for *_, y in dl)
        assert scored.count('</s>') == 19 and scored.replace('</s>', '') == ''.join(o['completion'] for o in rows)


@pytest.mark.parametrize('pack', [False, True])
def test_a_completion_is_never_scored_without_its_prompt(pack):
    rows = [dict(prompt='p' * i, completion='abc') for i in range(1, 12)]
    with pytest.warns(fd.DataWarning, match='7 texts'):
        dls = fd.lm_dls(rows, 8, field=('prompt', 'completion'), valid=rows, pack=pack)
    found = sorted((TOK.decode(x), TOK.decode(y, specials=True)) for x, *_, y in dls.train_ds)
    assert found == [(('p' * i + 'abc')[:8], 'abc</s>' if i < 5 else 'abc'[:8 - i]) for i in range(1, 8)]
    with pytest.raises(ValueError, match='Every prompt fills'), pytest.warns(fd.DataWarning):
        fd.lm_dls(rows[8:], 8, field=('prompt', 'completion'), valid=1, pack=pack)


@pytest.mark.parametrize('options', [{}, dict(pack=True)])
def test_a_long_prompt_keeps_its_end_in_one_row(options):
    dls = fd.lm_dls(['abcdef'] * 40, 8, **options)
    with pytest.warns(fd.DataWarning, match='1 prompts'): x, *_ = (dl := dls.test_dl(['0123456789', 'ab'])).one_batch()
    assert TOK.decode(x) == ['23456789', 'ab'] and len(dl.dataset[1][0]) == 8


def test_texts_that_stand_alone_start_as_their_tokenizer_starts_them(pretrained):
    for name in 'FacebookAI/roberta-base', 'openai-community/gpt2':
        theirs, rows = pretrained(name), [dict(prompt='Q: why?', completion=' So.')] * 20
        x = fd.lm_dls(rows, 16, tok=theirs, field=('prompt', 'completion')).train_ds[0][0].tolist()
        assert x[:-1] == [o for o in theirs('Q: why? So.').input_ids if o != theirs.eos_token_id]


def test_ids_without_a_tokenizer_are_counted_over_both_splits_and_only_when_asked():
    dls = fd.lm_dls(counting([10] * 20), 8)
    mix = fd.MixedDataset([dls.train_ds] * 2, [1, 1])
    assert 'vocab_size' not in vars(dls.train_ds.corpus)
    assert dls.train_ds.new_empty().vocab_size == dls.valid_ds.vocab_size == mix.vocab_size == 201


def test_the_copy_task_is_even_and_follows_torchs_seed():
    x, y = everything(fd.TwinSequence(200, 500, seed=0))
    assert torch.equal(x[:, :100], x[:, 100:]) and torch.equal(y, x.roll(-1, 1)) and not x[:, 0].any()
    counts = x[:, 1:100].flatten().bincount()
    assert len(counts) == 128 and counts[0] == 0 and 310 < counts[1:].min() and counts.max() < 470
    unseeded = fd.TwinSequence(10)
    runs = [(torch.manual_seed(5), listed([unseeded[0], unseeded[0]]))[1] for _ in range(2)]
    assert runs[0] == runs[1] and runs[0][0] != runs[0][1]
    state = torch.get_rng_state()
    list(fd.BatchDL(fd.TwinSequence(10, seed=1), shuffle=True, seed=0, num_workers=1))
    assert torch.equal(state, torch.get_rng_state())
