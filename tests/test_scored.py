"Which targets the causal tasks score: under a corpus's mask, and with a sliding window"
import numpy as np
import pytest
import torch
from helpers import sentences
from hypothesis import assume, given
from hypothesis import strategies as st

import fastdata as fd

pytestmark = pytest.mark.filterwarnings('ignore::fastdata.DataWarning')
masks = st.lists(st.lists(st.lists(st.booleans(), max_size=6), min_size=1, max_size=3), min_size=1, max_size=12)


def corpus_of(documents):
    "Each id is its position, plus 1"
    sequences = [sequence for document in documents for sequence in document]
    scored = np.array(sum(sequences, []), bool)
    return fd.Corpus(1 + np.arange(len(scored)), np.cumsum([0, *map(len, sequences)]),
                     np.cumsum([0, *map(len, documents)]), scored=scored)


def targets(task):
    "All that the task scores, after checking that each row has some, and that they follow their inputs"
    x, *_, y = task.batch(range(len(task)))
    assert (y != -100).any(1).all()
    assert torch.equal(y[y != -100], x[y != -100] + 1)
    return sorted(y[y != -100].tolist())


@given(masks, st.integers(1, 9), st.integers(1, 9))
def test_windows_score_each_masked_token_once_at_any_stride(documents, seq_len, stride):
    corpus = corpus_of(documents)
    assume(corpus.scored[1:].any())
    task = fd.LMDataset(corpus, seq_len, allow_short=True, stride=min(stride, seq_len))
    assert targets(task) == corpus.tokens[1:][corpus.scored[1:]].tolist()


@pytest.mark.parametrize('kind', [fd.DocumentDataset, fd.PackedDataset])
@given(masks, st.integers(2, 12), st.sampled_from([None, 'split', 'drop']), st.sampled_from([None, 3]))
def test_documents_score_the_masked_tokens_of_what_they_keep(kind, documents, seq_len, overflow, block_size):
    expected = []
    start = 1
    for document in documents:
        mask = sum(document, [])
        kept = len(mask)
        if kept > seq_len and overflow == 'drop': kept = 0
        elif kept > seq_len and overflow is None:
            ends = [end for end in np.cumsum([*map(len, document)]) if 0 < end <= seq_len and mask[end - 1]]
            kept = seq_len if len(document) == 1 else max(ends, default=0)
        expected += [start + i for i in range(1, kept) if mask[i]]
        start += len(mask)
    if expected:
        assert targets(kind(corpus_of(documents), seq_len, overflow).with_block_size(block_size)) == expected
    else:
        with pytest.raises(ValueError, match='seq_len|scores nothing|no tokens'):
            kind(corpus_of(documents), seq_len, overflow)


def test_what_is_cut_or_left_out_is_reported_and_counted():
    answer = [False, True, True]
    corpus = corpus_of([[answer], [answer, answer], [[False] * 5 + [True], answer], [[False, False]]])
    with pytest.warns(fd.DataWarning) as warned: task = fd.DocumentDataset(corpus, 4)
    assert [str(each.message).split(',')[0] for each in warned] == [
        '2 texts longer than 4 tokens were cut', '2 cut texts were cut further',
        '2 rows with nothing to score were left out']
    assert (len(task), task.n_overflowed) == (2, 3)


def test_streams_keep_their_windows_with_nothing_to_score():
    task = fd.LMDataset(corpus_of([[[False] * 8 + [True]]]), 2, streams=2)
    assert task.batch(range(len(task)))[1].tolist() == [[-100, -100]] * 3 + [[-100, 9]]


def test_a_document_of_many_turns_is_no_prompt_and_completion():
    with pytest.raises(ValueError, match='chat_dls'):
        fd.DocumentDataset(fd.Corpus.from_seqs([[5]] * 4, docs=[0, 4]), 8, prompts=True)


@pytest.mark.parametrize('stride', [1, 5, 16])
def test_sliding_validation_gives_the_loss_of_a_plain_loop(stride):
    torch.manual_seed(0)
    embed = torch.nn.Embedding(259, 259)

    def model(x): return embed(x).cumsum(1) / torch.arange(1, x.shape[1] + 1)[:, None]

    dls = fd.lm_dls(sentences(60), 16, 4, stride=stride, device='cpu')
    ids = torch.tensor(dls.valid_ds.corpus.tokens.tolist())
    expected = 0.
    for target in range(1, len(ids)):
        first = -(-max(target - 16, 0) // stride) * stride  # the earliest window that reaches it
        expected -= model(ids[None, first:target])[0, -1].log_softmax(0)[ids[target]].item()
    found = sum(torch.nn.functional.cross_entropy(model(x).mT, y, reduction='sum').item() for x, y in dls.valid)
    assert found == pytest.approx(expected, rel=1e-5)
    assert 'stride' not in dls.train_ds.options
    assert dls.test_dl(sentences(9), with_labels=True).dataset.options.get('stride', 16) == stride


@pytest.mark.parametrize('options, error', [
    (dict(stride=17), ValueError), (dict(stride=0), ValueError), (dict(stride=4, pack=True), TypeError),
    (dict(stride=4, layout='streams'), TypeError), (dict(stride=4, layout='texts'), TypeError)])
def test_a_stride_that_cannot_apply_is_refused(options, error):
    with pytest.raises(error, match='stride'): fd.lm_dls(sentences(60), 16, 4, **options)
