"Pairs, labels and tags, against each tokenizer's own call and each model's own shifting of labels"
import pickle
from functools import cache

import pytest
import torch
import transformers
from fastai.learner import Learner
from helpers import everything
from test_framing import LETTERS, MAKERS, SOURCE, TARGET, USUAL, numbered

import fastdata as fd

SOURCES = [SOURCE, 'a value']
TARGETS = ['die Brücke', TARGET]
SEQ2SEQ = {  # the model, and the start token that its published configurations name
    'bart': ('bart', '</s>'),
    'mbart': ('mbart', 'de_DE'),
    'mbart50': ('mbart', '</s>'),
    'nllb': ('m2m_100', '</s>'),
    'marian': ('marian', '<pad>'),
    'marian with two vocabularies': ('marian', '<pad>'),
    't5': ('t5', '<pad>'),
    'pegasus': ('pegasus', '<pad>'),
}
ENCODERS = ['bert', 'roberta', 'albert', 'xlnet', 'nllb', 'mbart', 'byt5']


@pytest.fixture(scope='module')
def both(tmp_path_factory):
    "A transformers tokenizer, and ours of it"
    @cache
    def make(name):
        theirs = MAKERS[name](tmp_path_factory.mktemp('tokenizer'))
        return theirs, fd.HFTokenizer(theirs)
    return make


def unpadded(rows, masks):
    return [row[mask.bool()].tolist() for row, mask in zip(rows, masks)]


def keywords_of(task):
    return task.as_dict(everything(task))


def pairs_of(tok, **options):
    return fd.translation_dls((SOURCES, TARGETS), tok=tok, valid=0, **options)


def shifted_by_the_model(name, theirs, labels):
    kind, start = SEQ2SEQ[name]
    shift = getattr(getattr(transformers.models, kind), f'modeling_{kind}')
    start_id = theirs.convert_tokens_to_ids(start)
    if kind == 'mbart': return shift.shift_tokens_right(labels, theirs.pad_token_id)
    if kind != 't5': return shift.shift_tokens_right(labels, theirs.pad_token_id, start_id)
    with torch.device('meta'):
        model = shift.T5ForConditionalGeneration(transformers.T5Config(decoder_start_token_id=start_id))
    return model.prepare_decoder_input_ids_from_labels(labels)


@pytest.mark.parametrize('name', SEQ2SEQ)
def test_sources_and_labels_are_those_of_the_tokenizer(both, name):
    theirs, ours = both(name)
    found = keywords_of(pairs_of(ours).train_ds)
    expected = theirs(SOURCES, text_target=TARGETS)
    assert unpadded(found['input_ids'], found['attention_mask']) == expected.input_ids
    assert unpadded(found['labels'], found['labels'] != -100) == expected.labels


@pytest.mark.parametrize('name', SEQ2SEQ)
def test_the_decoder_reads_what_the_model_would_shift_in(both, name):
    theirs, ours = both(name)
    found = keywords_of(pairs_of(ours).train_ds)
    scored = found['labels'] != -100
    expected = shifted_by_the_model(name, theirs, found['labels'])
    assert unpadded(found['decoder_input_ids'], scored) == unpadded(expected, scored)


@pytest.mark.parametrize('name', ['bart', 'mbart', 'nllb', 'marian'])
def test_an_export_frames_new_pairs_as_training_did(both, name):
    task = pairs_of(both(name)[1]).train_ds
    exported = pickle.loads(pickle.dumps(task.new_empty()))
    assert all(map(torch.equal, everything(exported.from_raw(SOURCES, TARGETS)), everything(task)))


@pytest.mark.parametrize('name', ['bart', 'mbart', 'nllb'])
def test_a_dataset_frames_targets_that_have_no_ends_or_those_of_a_source(both, name):
    ours = both(name)[1]
    expected = everything(pairs_of(ours).train_ds)
    for tok in ours, ours.framed():
        task = fd.PairDataset(ours.framed().encode_batch(SOURCES), tok.encode_batch(TARGETS))
        assert all(map(torch.equal, everything(task), expected))


def test_the_tokenizers_of_loaders_can_be_given_again(both):
    first = pairs_of(both('nllb')[1])
    second = pairs_of((first.tok, first.trg_tok))
    assert all(map(torch.equal, everything(second.train_ds), everything(first.train_ds)))


def test_a_start_token_that_also_opens_the_target_comes_once(both):
    theirs, ours = both('bart')
    _, decoder_input, _, y = pairs_of(ours, decoder_start_id=theirs.bos_token_id).train_ds[1]
    ids = theirs(TARGET).input_ids
    assert decoder_input.tolist() == ids[:-1]
    assert y.tolist() == ids[1:]


def test_a_target_that_has_its_ends_gets_no_more(both):
    theirs, ours = both('bart')
    dls = fd.translation_dls((['a'], ['<s>Hund</s>']), tok=ours, valid=0)
    assert dls.train_ds[0][-1].tolist() == theirs('Hund').input_ids


def test_a_missing_target_language_is_an_error():
    theirs = transformers.NllbTokenizer(numbered(USUAL + LETTERS), [], src_lang='eng_Latn')
    with pytest.raises(ValueError, match='tgt_lang='): pairs_of(theirs)


class Reciting(torch.nn.Linear):
    "Writes `labels`, but for a wrong first token, whatever it reads"
    def __init__(self, labels, n_ids):
        super().__init__(1, 1)
        self.logits = torch.nn.functional.one_hot(torch.tensor([3, *labels[1:]]), n_ids).float()

    def forward(self, x, so_far, mask):
        return self.logits[:so_far.shape[1]].expand(len(x), -1, -1)


@pytest.mark.parametrize('name', ['nllb', 'mbart50', 'bart'])
@pytest.mark.parametrize('fixed_width', [False, True])
def test_a_search_is_given_what_opens_every_target(both, name, fixed_width):
    theirs, ours = both(name)
    labels = theirs(text_target=TARGET).input_ids
    dls = pairs_of(ours, seq_len=40, fixed_width=fixed_width)
    learn = Learner(dls, Reciting(labels, ours.vocab_size))
    with learn.no_bar(): text, ids, _ = learn.predict(SOURCE)
    assert ids.tolist() == labels
    assert text == TARGET


@pytest.mark.parametrize('name', ENCODERS)
@pytest.mark.parametrize('seq_len', [None, 4])
@pytest.mark.filterwarnings('ignore::fastdata.DataWarning')
def test_a_text_is_framed_cut_and_padded_as_by_its_tokenizer(both, name, seq_len):
    theirs, ours = both(name)
    found = keywords_of(fd.classification_dls((SOURCES, [0, 1]), ours, valid=0, seq_len=seq_len).train_ds)
    expected = theirs(SOURCES, padding=True, truncation=bool(seq_len), max_length=seq_len)
    assert found['input_ids'].tolist() == expected.input_ids
    assert found['attention_mask'].tolist() == expected.attention_mask


def test_a_last_cls_has_its_own_token_type(both):
    theirs, ours = both('xlnet')
    words = [text.split() for text in SOURCES]
    expected = theirs(SOURCES, return_token_type_ids=True).token_type_ids
    for dls in (fd.classification_dls((SOURCES, [0, 1]), ours, valid=0),
                fd.tagging_dls((words, words), ours, valid=0)):
        found = keywords_of(dls.train_ds)
        assert unpadded(found['token_type_ids'], found['attention_mask']) == expected


@pytest.mark.parametrize('name', ['bert', 'albert', 'xlnet', 'nllb', 'mbart'])
def test_tags_sit_within_the_frame_where_word_ids_puts_them(both, name):
    theirs, ours = both(name)
    words = SOURCE.split()
    x, _, y = fd.tagging_dls(([words], [list(range(len(words)))]), ours, valid=0).train_ds[0]
    expected = theirs(words, is_split_into_words=True)
    word_ids = expected.word_ids()
    assert x.tolist() == expected.input_ids
    assert y.tolist() == [-100 if word in (None, last) else word
                          for last, word in zip([None, *word_ids], word_ids)]


@pytest.mark.parametrize('make', [
    lambda tok: fd.classification_dls((SOURCES, [0, 1]), tok, valid=0),
    lambda tok: fd.tagging_dls(([['a', 'b']], [['X', 'Y']]), tok, valid=0),
    lambda tok: pairs_of(tok),
    lambda tok: pairs_of(tok, shared=True)])
def test_a_second_vocabulary_from_one_tokenizer_is_reported_once(make):
    tok = fd.VocabTokenizer()
    fd.classification_dls((['other words', 'and more'], [0, 1]), tok, valid=0)
    with pytest.warns(fd.DataWarning, match='tok=lm.tok') as caught: make(tok)
    assert len(caught) == 1
