"Everything that a fastai `Learner` does, with every task"
import signal
from copy import deepcopy

import numpy as np
import pytest
import torch
from fastai.text.all import (
    AWD_LSTM,
    SGD,
    Callback,
    ClassificationInterpretation,
    CrossEntropyLossFlat,
    DataLoaders,
    EarlyStoppingCallback,
    F1Score,
    Learner,
    MixedPrecision,
    ShortEpochCallback,
    accuracy,
    awd_lstm_clas_config,
    awd_lstm_lm_config,
    error_rate,
    language_model_learner,
    load_learner,
    text_classifier_learner,
)
from helpers import TASKS, TOK, Bag, everything, listed, python, sentences, tagged

import fastdata as fd
from fastdata.tutorials.models import TinyTranslator

pytestmark = pytest.mark.filterwarnings('ignore:load_learner')
TEXT, SMALL = 'the cat sat', dict(emb_sz=8, n_hid=8, n_layers=1)
LOADERS = {
    'twin': lambda n: fd.twin_dls(8, n, 8),
    'lm': lambda n: fd.lm_dls(sentences(n), 16, 8),
    'texts': lambda n: fd.lm_dls(sentences(n), 16, layout='texts', max_tokens=64),
    'packed': lambda n: fd.lm_dls(sentences(n), 16, 8, pack=True),
    'mlm': lambda n: fd.mlm_dls(sentences(n), 16, 8),
    'joint': lambda n: fd.mlm_dls(sentences(n), 16, 8, joint=True, layout='texts'),
    'bert': lambda n: fd.bert_dls(sentences(n), 16, 8),
    't5': lambda n: fd.t5_dls(sentences(n), 16, 8),
    'pairs': lambda n: fd.translation_dls(dict(src=sentences(n), trg=sentences(n, 1)), max_tokens=64),
    'tagging': lambda n: fd.tagging_dls(tagged(n), TOK, seq_len=12, max_tokens=64),
    'classes': lambda n: fd.classification_dls(sentences(n), label=['a', 'b'] * (n // 2), max_tokens=64),
}


def quiet(learn):
    learn.remove_cb(learn.progress)
    learn.logger = len  # takes the log and prints nothing
    return learn


@pytest.mark.parametrize('name', LOADERS)
def test_a_learner_does_everything_and_its_export_holds_no_data(tmp_path, capsys, name):
    dls, item = LOADERS[name](80), [0, 5, 6, 7, 0, 5] if name == 'twin' else TEXT
    learn = quiet(Learner(dls, Bag(dls.train_ds), path=tmp_path,
                          metrics=[fd.MaskedAccuracy, fd.TokenPerplexity, fd.bpc]))
    before = learn.validate()[0]
    learn.lr_find(num_it=12, show_plot=False, suggest_funcs=None)
    assert learn.validate()[0] == before
    learn.fit_one_cycle(2, 3e-2)
    assert learn.train_iter == 2 * len(dls.train) and (learn.recorder.values[-1][1] < before or name == 'classes')
    assert 'Total params' in learn.summary()
    dls.show_batch()
    learn.show_results()
    assert 'prediction:' in capsys.readouterr().out and learn.get_preds(with_loss=True)[-1].isfinite().all()
    answer = learn.predict(item)[0]
    learn.export('small.pkl')
    loaded = load_learner(tmp_path / 'small.pkl')
    assert loaded.predict(item)[0] == answer and len(loaded.dls.test_dl([item] * 3).dataset) == 3
    learn.dls = LOADERS[name](8000)
    learn.export('large.pkl')
    assert (tmp_path / 'large.pkl').stat().st_size - (tmp_path / 'small.pkl').stat().st_size < 500


@pytest.mark.parametrize('make', TASKS.values(), ids=TASKS)
def test_the_validation_loss_is_that_of_one_large_batch(make):
    task = make()
    task.seed, model = 0, Bag(task)
    batch = everything(task)
    expected = task.loss_func(model(*batch[:task.n_inp]), *batch[task.n_inp:]).item()
    for options in dict(dl_type=fd.BatchDL, max_tokens=130), dict(num_workers=0):
        learn = Learner(DataLoaders.from_dsets(task, task, bs=5, **options), model)
        assert learn.validate()[0] == pytest.approx(expected, rel=1e-5)


class Length(torch.nn.Linear):
    def forward(self, x, mask): return torch.nn.functional.one_hot(mask.sum(1), 9).float()


@pytest.mark.parametrize('options', [{}, dict(shuffle=True), dict(shuffle=True, drop_last=True), dict(max_tokens=8),
                                     dict(sort=True, rank=1, world_size=2)])
def test_predictions_come_in_input_order(options):
    lens = [2, 5, 1, 7, 3]
    dl = fd.BatchDL(fd.LabeledDataset(TOK.encode_batch(['x' * n for n in lens]), lens), 2, **options)
    learn = Learner(DataLoaders(dl, dl), Length(1, 1))
    for where in dict(dl=dl), dict(ds_idx=0), dict(dl=dl):
        assert [o.tolist() for o in learn.get_preds(with_decoded=True, **where)[1:]] == [lens, lens]
        list(dl)


def test_nothing_to_score_is_not_nan_under_fastais_own_loss():
    task = fd.DocumentDataset(fd.Corpus.from_seqs([[1], [1, 2, 3]]), 4)
    learn = quiet(Learner(DataLoaders(fd.BatchDL(task, 1), fd.BatchDL(task, 1)), Bag(task), CrossEntropyLossFlat()))
    learn.fit(2)
    assert torch.tensor(list(learn.recorder.values[-1])).isfinite().all()


def test_stock_loaders_get_new_rows_each_epoch_and_can_show_them(capsys):
    for seed in None, 1:
        dls, seen = DataLoaders.from_dsets(*(fd.TwinSequence(8, 4, seed) for _ in 'tv'), bs=4, num_workers=0), set()
        def note(cb, seen=seen): seen.update(map(tuple, cb.x.tolist() * cb.training))
        quiet(Learner(dls, Bag(dls.train_ds), cbs=Callback(before_batch=note))).fit(3)
        assert len(seen) == 12
    DataLoaders.from_dsets(fd.LMDataset(TOK.encode_batch([TEXT]), 10), bs=1, num_workers=0).show_batch()
    assert capsys.readouterr().out.split('\n')[:2] == ['the cat sa', 'he cat sat']


def test_other_learners_are_untouched():
    dls = DataLoaders.from_dsets([(torch.ones(1), torch.ones(1))] * 4, bs=2)
    learn = Learner(dls, torch.nn.Linear(1, 1), torch.nn.MSELoss())
    assert not [o for o in [*learn.cbs, learn.recorder.loss] if 'fastdata' in type(o).__module__]


def test_fastais_language_model_learns_from_continuing_streams_and_writes():
    dls = fd.lm_dls(['one two three four five'] * 300, 5, 4, fd.VocabTokenizer(), layout='streams')
    config = awd_lstm_lm_config | dict(emb_sz=16, n_hid=16, n_layers=1)
    learn = quiet(language_model_learner(dls, AWD_LSTM, config, 0.01, pretrained=False, metrics=fd.MaskedAccuracy))
    learn.fit(2, 3e-2)
    assert learn.recorder.values[-1][-1] > 0.95
    y = learn.get_preds()[1]
    assert y[y != -100].tolist() == dls.valid_ds.corpus.tokens[1:].tolist()
    assert learn.predict('one two', 2, temperature=0.1, no_bar=True) == 'one two three four'


def test_fastais_classifier_learns(tmp_path):
    texts = sentences(200)
    dls = fd.classification_dls(texts, label=['cat' in o for o in texts], max_tokens=60)
    learn = quiet(text_classifier_learner(dls, AWD_LSTM, 4, awd_lstm_clas_config | SMALL, pretrained=False,
                                          drop_mult=.1,
                                          metrics=fd.MaskedAccuracy, path=tmp_path))
    learn.fit_one_cycle(8, 3e-2)
    assert learn.recorder.values[-1][-1] >= 0.9
    confusion = ClassificationInterpretation.from_learner(learn).confusion_matrix()
    assert confusion.sum() == 20 and confusion.trace() == round(20 * learn.validate()[1])
    learn.export()
    assert [load_learner(tmp_path / 'export.pkl').predict(o)[0] for o in ('a cat ran', 'a dog ran')] == [True, False]


def test_predict_translates_and_tags_whole_texts():
    words = ['a', 'b c', 'c a b', 'b'] * 30
    dls = fd.translation_dls(dict(src=words, trg=[o.upper() for o in words]), bs=16)
    learn = quiet(Learner(dls, TinyTranslator(dls.vocab_size, dls.trg_tok.vocab_size, 8, width=32, layers=1)))
    learn.fit_one_cycle(8, 1e-2)
    assert [learn.predict(o)[0] for o in ('c a b', 'b')] == ['C A B', 'B']
    dls = fd.tagging_dls(tagged(200), seq_len=3)
    learn = quiet(Learner(dls, Bag(dls.train_ds)))
    learn.fit(8, 0.1)
    words, tags = tagged(20, 1)
    assert [learn.predict(' '.join(o))[0] for o in words] == tags
    dl = dls.test_dl(words)
    assert dl.word_tags(learn.get_preds(dl=dl)[0]) == tags


class CpuHalf(MixedPrecision):
    "fastai's mixed precision, with autocast and the loss scaler on the CPU"
    def before_fit(self):
        self.autocast, self.learn.scaler = torch.autocast('cpu', torch.float16), torch.amp.GradScaler('cpu', 256.)
        self.scales = []


@pytest.mark.parametrize('half', [False, True])
@pytest.mark.parametrize('name', ['documents', 'masked texts', 'pairs', 'labeled', 'bert', 'joint'])
def test_accumulating_gives_the_gradient_of_one_large_batch(name, half):
    task, model = TASKS[name](), Bag(TASKS[name]())

    def change(bs, *cbs):
        dls = DataLoaders(fd.BatchDL(task, bs, seed=0), fd.BatchDL(task))
        learn = quiet(Learner(dls, deepcopy(model), opt_func=SGD, cbs=cbs))
        learn.fit(1, 0.5)
        assert not any(o.grad is not None and o.grad.any() for o in learn.model.parameters())
        return torch.cat([(a - b).flatten() for a, b in zip(learn.model.parameters(), model.parameters())])

    large, small = change(15), change(3, fd.TokenAccumulation(n_batches=5), *[CpuHalf()] * half)
    assert len(task) % 15 and (small - large).norm() < large.norm() * (5e-3 if half else 1e-4)


def test_early_stopping_keeps_its_place_in_a_resumed_run(tmp_path):
    def run(name, fail_at=None):
        torch.manual_seed(0)
        dls = fd.classification_dls(sentences(40), label=[0, 1] * 20, bs=8, seq_len=np.int64(20))
        cbs = [fd.ResumeCallback(tmp_path / name, 2), EarlyStoppingCallback(min_delta=9, patience=3),
               Callback(before_batch=lambda cb: 1 / (cb.train_iter != fail_at))]
        learn = quiet(Learner(dls, Bag(dls.train_ds), cbs=cbs))
        learn.fit(9)
        return learn.train_iter, learn.model.embed.weight.tolist()
    for name, step in ('a', 10), ('b', 13):
        with pytest.raises(ZeroDivisionError): run(name, step)
    assert run('a') == run('b') == run('unbroken') and run('c')[0] == 20


def test_raw_items_get_the_frame_and_the_width_of_training(pretrained):
    theirs = pretrained('google-bert/bert-base-uncased')
    for options in {}, dict(layout='texts', eos=True):
        dls = fd.mlm_dls(sentences(40), 16, tok=theirs, **options)
        assert dls.test_dl(['a [MASK] b']).one_batch()[0].tolist() == [theirs.encode('a [MASK] b')]
        assert (dls.one_batch()[0][:, 0] == theirs.cls_token_id).all()
    assert len(fd.lm_dls(sentences(40), 512, layout='texts').test_dl(['x' * 200]).dataset) == 1


RUN = '''
import os, signal, sys, torch, helpers, fastdata as fd
from fastai.text.all import *
def run(kind, kill_at=None):
    set_seed(1)
    die = Callback(before_batch=lambda cb: cb.training and next(steps) == kill_at
                   and os.kill(os.getpid(), signal.SIGKILL))
    steps, cbs = itertools.count(), [fd.ResumeCallback(f'{sys.argv[1]}/{kind}.pt', every=2), die]
    if kind == 'lstm':
        dls = fd.lm_dls(helpers.sentences(30), 16, 4, layout='streams')
        learn = language_model_learner(dls, AWD_LSTM, awd_lstm_lm_config | dict(emb_sz=8, n_hid=8), pretrained=False,
                                       cbs=cbs)
    else:
        dls = fd.mlm_dls(helpers.sentences(60), 24, layout='texts', max_tokens=100, num_workers=int(kill_at is None))
        learn = Learner(dls, helpers.Bag(dls.train_ds), cbs=[*cbs, fd.TokenAccumulation(n_batches=2)])
    learn.fit(1, 1e-2)
    learn.fit_one_cycle(2, 1e-2)
    torch.save(learn.model.state_dict(), f'{sys.argv[1]}/{kind}.weights')
for kind in 'lstm', 'masked':
    for kill_at in eval(sys.argv[2]):
        if not os.fork(): run(kind, kill_at), os._exit(0)
        print('status', os.waitstatus_to_exitcode(os.wait()[1]), file=sys.stderr)
'''


def test_a_run_killed_in_mid_epoch_ends_with_the_same_weights(tmp_path):
    for name, kills in ('unbroken', [None]), ('killed', [5, 6, 4, None]):
        (tmp_path / name).mkdir()
        said = python(RUN, tmp_path / name, kills).stderr.splitlines()
        assert [int(o[7:]) for o in said if o.startswith('status')] == [0 if o is None else -signal.SIGKILL
                                                                        for o in kills] * 2
    for kind in 'lstm', 'masked':
        torch.testing.assert_close(*(torch.load(tmp_path / o / f'{kind}.weights') for o in ('killed', 'unbroken')),
                                   rtol=0, atol=0)


@pytest.mark.parametrize('name', ['masked', 'mixed', 'twin'])
def test_a_learners_training_loader_moves_on_even_if_it_does_not_shuffle(name):
    task, seen = TASKS[name](), {True: [], False: []}
    watch = Callback(before_batch=lambda self: seen[self.training].append(self.xb[0].tolist()))
    learn = Learner(DataLoaders(fd.BatchDL(task, seed=0), fd.BatchDL(task, seed=0)), Bag(task), cbs=watch)
    with learn.no_bar(), learn.no_logging(): learn.fit(2)
    assert seen[True][0] != seen[True][1] and seen[False][0] == seen[False][1] not in seen[True]
    fresh = fd.BatchDL(task)
    fresh.load_state_dict(learn.dls.train.state_dict())
    assert listed(fresh) == listed(learn.dls.train)


@pytest.mark.parametrize('name', ['masked texts', 'tagging', 'bert'])
def test_fastais_metrics_count_only_scored_targets(name):
    task = TASKS[name]()
    learn = Learner(DataLoaders(fd.BatchDL(task, 8), fd.BatchDL(task, 8)), Bag(task),
                    metrics=[accuracy, error_rate, F1Score(average='micro'), fd.MaskedAccuracy()])
    with learn.no_bar(), learn.no_logging(): learn.fit(3, 0.1)
    right, wrong, f1, expected = learn.final_record[2:]
    assert expected > 0 and [right, 1 - wrong, f1] == pytest.approx([expected] * 3, abs=1e-6)


def test_a_learner_refuses_splits_with_different_vocabularies_and_raw_text_in_a_stock_loader():
    train, valid = (fd.LabeledDataset(fd.pre_tokenize(o, fd.VocabTokenizer()), [0, 1, 1])
                    for o in (list('abb'), list('aab')))
    with pytest.raises(ValueError, match='different tokenizers'):
        Learner(DataLoaders.from_dsets(train, valid), Bag(train))
    learn = Learner(DataLoaders.from_dsets(train, train, bs=2, num_workers=0), Bag(train))
    with pytest.raises(TypeError, match='dl_type=BatchDL'): learn.predict('a')


def test_a_stock_loader_shows_predictions_only_at_the_masks():
    task = fd.MaskedLMDataset(TOK.encode_batch(['a long enough row of text']), 32, seed=0, replace=(1, 0, 0))
    x, mask, y = task[0]
    assert task.decode((x, mask, y.where(y >= 0, 50))) == task.decode((x, mask, y))


@pytest.mark.parametrize('world', [1, 2])
def test_epochs_that_a_callback_cuts_short_are_all_different(world):
    dls, seen = fd.twin_dls(8, 400, bs=4, rank=0, world_size=world), []
    watch = Callback(before_batch=lambda cb: cb.training and seen.append(str(cb.x.tolist())))
    quiet(Learner(dls, Bag(dls.train_ds), cbs=[ShortEpochCallback(0.05), watch])).fit(3)
    assert len(set(seen)) == len(seen) >= 9 and dls.train.epoch == 3


@pytest.mark.parametrize('name', ['lm', 'texts', 'packed', 't5'])
def test_a_test_set_without_labels_gets_no_score(name):
    dls = LOADERS[name](80)
    learn = quiet(Learner(dls, Bag(dls.train_ds), metrics=fd.bpc))
    assert list(learn.validate(dl=dls.test_dl(sentences(20)))) == [None, None]
    assert None not in learn.validate(dl=dls.test_dl(sentences(20), with_labels=True))


def test_training_needs_no_validation_set():
    dls = fd.classification_dls(sentences(40), label=[0, 1] * 20, valid=0, bs=8)
    learn = quiet(Learner(dls, Bag(dls.train_ds)))
    learn.fit(1)
    assert len(dls.train_ds) == 40
    assert learn.final_record[1] is None
    assert learn.predict(TEXT)[0] in (0, 1)


def test_the_stock_route_is_set_up_without_any_import_of_ours_for_fastai():
    python('''
from fastai.text.all import DataLoaders, Learner, nn
from fastdata import TwinSequence
dls = DataLoaders.from_dsets(TwinSequence(8, 4), TwinSequence(8, 4), bs=4, num_workers=0)
assert Learner(dls, nn.Embedding(128, 128)).scored_targets
''')
