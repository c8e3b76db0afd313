"Masked-LM and BERT rows, against each tokenizer's own call and real model classes"
import pytest
import torch
import transformers as tf
from test_framing import MAKERS

import fastdata as fd

FIRST = 'the function'
SECOND = 'returns a value'
SMALL = dict(hidden_size=16, num_hidden_layers=1, num_attention_heads=2, intermediate_size=16)
every_encoder = pytest.mark.parametrize('name', ['bert', 'roberta', 'albert', 'bart', 'xlnet', 'mbart', 'nllb'])


def unmasked(keywords):
    "The real ids of the first row, as they were before any was masked"
    ids = keywords['input_ids'].where(keywords['labels'] == -100, keywords['labels'])
    return ids[0][keywords['attention_mask'][0] == 1].tolist()


@every_encoder
@pytest.mark.parametrize('layout', ['windows', 'texts'])
def test_a_masked_row_is_framed_as_by_its_tokenizer(name, layout):
    theirs = MAKERS[name](None)
    task = fd.MaskedLMDataset(fd.pre_tokenize([FIRST], theirs), 32, layout)
    assert unmasked(task.as_dict(task.batch([0]))) == theirs(FIRST)['input_ids']
    assert task.from_raw([FIRST]).batch([0])[0].tolist() == [theirs(FIRST)['input_ids']]


@every_encoder
def test_a_bert_row_is_framed_as_its_tokenizer_frames_a_pair(name):
    theirs = MAKERS[name](None)
    corpus = fd.pre_tokenize([f'{FIRST}|{SECOND}'], theirs, sentences=lambda text: text.split('|'))
    task = fd.BertDataset(corpus, 48, short_seq_prob=0, seed=0)
    for epoch in range(4):
        task.set_epoch(epoch)
        ours = task.as_dict(task.batch([0]))
        segments = (SECOND, FIRST) if ours['next_sentence_label'] else (FIRST, SECOND)
        expected = theirs(*segments, return_token_type_ids=True)
        assert unmasked(ours) == expected['input_ids']
        assert ours['token_type_ids'][0, :len(unmasked(ours))].tolist() == expected['token_type_ids']


@pytest.mark.parametrize('name, make', [
    ('roberta', lambda size: tf.RobertaForMaskedLM(tf.RobertaConfig(vocab_size=size, type_vocab_size=1, **SMALL))),
    ('albert', lambda size: tf.AlbertForPreTraining(tf.AlbertConfig(vocab_size=size, embedding_size=8, **SMALL))),
    ('bert', lambda size: tf.BertForPreTraining(tf.BertConfig(vocab_size=size, **SMALL)))])
def test_bert_batches_give_each_model_the_loss_that_is_ours(name, make):
    dls = fd.bert_dls([f'{FIRST} {i}.\n{SECOND}.' for i in range(20)], 24, 4, MAKERS[name](None))
    model = make(dls.vocab_size).eval()
    batch = dls.one_batch()
    out = fd.HFModel(model, dls)(*batch[:3])
    n_heads = len(out) if isinstance(out, tuple) else 1
    torch.testing.assert_close(model(**dls.as_dict(batch)).loss, fd.ScoredLoss()(out, *batch[3:3 + n_heads]))


def test_two_vocabularies_from_one_tokenizer_do_not_pass_silently():
    tok = fd.VocabTokenizer()
    fd.lm_dls([f'some words {i}' for i in range(50)], 4, tok=tok)
    with pytest.warns(fd.DataWarning, match='tok=lm.tok'):
        fd.mlm_dls([f'other text {i}' for i in range(50)], 4, tok=tok, replace=(0, 1, 0))
