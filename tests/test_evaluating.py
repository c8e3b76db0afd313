"Predictions, translations, mistakes and metrics"
import pickle
import random
import re
import warnings
from functools import partial
from types import SimpleNamespace

import fastai.metrics as metrics
import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from fastai.learner import AvgMetric, mk_metric
from fastai.text.all import (
    AWD_LSTM,
    ClassificationInterpretation,
    CrossEntropyLossFlat,
    Interpretation,
    Learner,
    awd_lstm_lm_config,
    language_model_learner,
    to_detach,
)
from helpers import TOK, Bag, everything, sentences, tagged
from seqeval.metrics import f1_score
from sklearn.metrics import classification_report, confusion_matrix, matthews_corrcoef
from test_labels import Counts, table
from test_learner import LOADERS, quiet

import fastdata as fd
from fastdata.learner.entities import entities_in

IGNORE = -100


@pytest.mark.parametrize('name', LOADERS)
def test_predictions_are_tensors_with_a_row_for_each_row(name):
    dls = LOADERS[name](200)
    task = dls.valid_ds
    learn = quiet(Learner(dls, Bag(task)))
    dl = dls.valid.new(bs=3)
    inputs, _, targets, _ = learn.get_preds(dl=dl, with_input=True, with_decoded=True)
    found = [part for parts in (inputs, targets) for part in (parts if type(parts) is tuple else [parts])]
    for part, expected in zip(found, everything(task), strict=True): assert torch.equal(part, expected)


@pytest.mark.parametrize('name', LOADERS)
def test_the_worst_rows_are_shown_with_their_own_losses(capsys, name):
    dls = LOADERS[name](200)
    task = dls.valid_ds
    learn = quiet(Learner(dls, Bag(task)))
    interp = Interpretation.from_learner(learn)
    losses, rows, items = interp.top_losses(3, items=True)
    assert items.input.tolist() == [task.show_input(next(zip(*task.batch([row])))) for row in rows]
    again = learn.get_preds(dl=dls.test_dl(items, with_labels=True), with_loss=True, reorder=False)
    assert again[-1].tolist() == pytest.approx(losses.tolist(), rel=1e-4)
    for show in partial(interp.plot_top_losses, 3), partial(interp.show_results, rows):
        show()
        shown = capsys.readouterr().out
        assert shown.count('prediction:') == 3
        assert items.input.iloc[0][:6] in shown


@pytest.mark.parametrize('options', [dict(regression=True), dict(label_delim=' ')], ids=str)
def test_the_worst_scores_and_label_sets_lead_back_to_the_table(capsys, options):
    frame = pd.DataFrame(dict(text=[f'row {i}' for i in range(60)], label=[str(i % 3) for i in range(60)]))
    dls = fd.classification_dls(frame, TOK, **options)
    interp = Interpretation.from_learner(quiet(Learner(dls, Counts(dls))))
    items = interp.top_losses(4, items=True)[-1]
    assert items.values.tolist() == frame.iloc[items.index].values.tolist()
    interp.plot_top_losses(4)
    interp.show_results([0])
    assert capsys.readouterr().out.count('prediction:') == 5


@pytest.mark.parametrize('loss', [CrossEntropyLossFlat, torch.nn.CrossEntropyLoss])
def test_the_worst_rows_are_shown_under_other_losses_with_no_logit_as_a_probability(capsys, loss):
    dls = fd.classification_dls(table(), TOK)
    learn = quiet(Learner(dls, Counts(dls), loss_func=loss()))
    interp = Interpretation.from_learner(learn)
    interp.plot_top_losses(1)
    shown = capsys.readouterr().out
    assert f'{interp.losses.max().item():.4g}' in shown
    assert ('probability' in shown) == (loss is CrossEntropyLossFlat)


def test_a_taggers_confusion_matrix_and_report_count_words(capsys):
    words, tags = tagged(60)
    dls = fd.tagging_dls((words, tags), TOK, valid=(words[:20], tags[:20]), bs=8)
    learn = quiet(Learner(dls, Bag(dls.train_ds)))
    true = sum(tags[:20], [])
    predicted = sum(dls.valid.word_tags(learn.get_preds()[0]), [])
    loss_func = learn.loss_func
    interp = ClassificationInterpretation.from_learner(learn)
    assert interp.confusion_matrix().tolist() == confusion_matrix(true, predicted).tolist()
    interp.print_classification_report()
    rows_of_classes = classification_report(true, predicted).split('\n')[2:4]
    assert capsys.readouterr().out.split('\n')[2:4] == rows_of_classes
    assert learn.loss_func is loss_func


def test_awd_lstm_is_refused_on_shuffled_windows_and_starts_each_text_afresh():
    make = partial(language_model_learner, arch=AWD_LSTM, pretrained=False,
                   config=awd_lstm_lm_config | dict(emb_sz=8, n_hid=8, n_layers=1))
    with pytest.raises(ValueError, match="layout='streams'"): make(fd.lm_dls(sentences(80), 16, 4))
    learn = quiet(make(fd.lm_dls(sentences(80), 64, 1, layout='texts')))
    preds, _ = Learner.get_preds(learn, dl=learn.dls.test_dl(['a dog', 'a dog'], bs=1))
    assert torch.equal(preds[0], preds[1])


def tiny_bart(tok):
    "A model with large random weights, whose translations vary and often end"
    ids = dict(vocab_size=tok.vocab_size, pad_token_id=tok.pad_token_id, eos_token_id=tok.eos_token_id,
               decoder_start_token_id=tok.bos_token_id)
    config = transformers.BartConfig(
        d_model=16, encoder_layers=1, decoder_layers=1, encoder_attention_heads=1, encoder_ffn_dim=8,
        decoder_attention_heads=1, decoder_ffn_dim=8, init_std=1., forced_eos_token_id=None, **ids)
    return transformers.BartForConditionalGeneration(config).eval()


@pytest.fixture
def translator():
    dls = fd.translation_dls((sentences(60), sentences(60, 1)), shared=True, seq_len=12, bs=8)
    model = tiny_bart(dls.tok)
    model.final_logits_bias[0, dls.tok.eos_token_id] = 4
    return quiet(Learner(dls, fd.HFModel(model, dls)))


@pytest.mark.parametrize('settings', [{}, dict(num_beams=3), dict(forced_bos_token_id=7)], ids=str)
@pytest.mark.filterwarnings('ignore::fastdata.DataWarning')
def test_a_transformers_model_translates_with_its_own_generate(translator, settings):
    model = translator.model.model
    model.generation_config.update(**settings)
    tok = translator.dls.tok
    sources = sentences(12, 2)
    expected = [tok.decode(model.generate(tok(text)[None].as_subclass(torch.Tensor), max_length=13)[0])
                for text in sources]
    dl = translator.dls.test_dl(sources, max_tokens=40)
    preds, _, decoded = translator.get_preds(dl=dl, with_decoded=True)
    assert len(set(map(len, expected))) > 2
    assert dl.translations(preds) == dl.translations(decoded) == dl.translations(translator) == expected
    assert tok.decode(decoded) == expected
    assert translator.predict(sources[3])[0] == expected[3]


@pytest.mark.filterwarnings('ignore:.*had not ended')
def test_a_loader_with_targets_hides_them_from_a_learner_that_translates(translator):
    for dl in translator.dls.loaders:
        sources = [sentences(60)[row] for row in dl.source_rows]
        assert dl.translations(translator) == translator.dls.test_dl(sources).translations(translator)


def test_predictions_that_saw_the_targets_are_not_passed_off_as_translations(translator):
    dl = translator.dls.valid
    preds, targets = translator.get_preds()
    with pytest.warns(fd.DataWarning, match='saw the true words'): dl.translations(preds)
    with warnings.catch_warnings(action='error'):
        assert dl.translations(targets) == [translator.dls.tok.decode(y[y != IGNORE]) for y in targets]


class Unending(torch.nn.Linear):
    def forward(self, x, so_far, mask):
        return torch.nn.functional.one_hot(torch.full_like(so_far, 5), 9).float()


def test_translations_that_do_not_end_are_counted_once():
    dls = fd.translation_dls((sentences(30), sentences(30, 1)), bs=4)
    with pytest.warns(fd.DataWarning) as caught:
        quiet(Learner(dls, Unending(1, 1))).get_preds(dl=dls.test_dl(sentences(10)))
    assert [str(warning.message)[:29] for warning in caught] == ['10 translations had not ended']


class Perfect(torch.nn.Linear):
    "Copies the source, which is the target"
    def forward(self, x, so_far, mask):
        return torch.nn.functional.one_hot(x[:, 1:], self.out_features).float()


def test_a_perfect_model_has_a_bleu_of_1():
    dls = fd.translation_dls((sentences(200), sentences(200)), shared=True)
    learn = quiet(Learner(dls, Perfect(1, dls.vocab_size), metrics=metrics.CorpusBLEUMetric()))
    assert learn.validate()[1] == 1


class Table(torch.nn.Embedding):
    def forward(self, x, mask): return super().forward(x)


FOR_TWO_CLASSES = ('APScoreBinary BrierScore F1Score Jaccard Precision Recall RocAucBinary Dice '
                   'JaccardCoeff').split()
FOR_ANY = 'BalancedAccuracy CohenKappa HammingLoss MatthewsCorrCoef RocAuc DiceMulti JaccardCoeffMulti'
METRICS = {name: getattr(metrics, name) for name in [*FOR_TWO_CLASSES, *FOR_ANY.split()]} | dict(
    FBeta=partial(metrics.FBeta, 2, average='macro'),
    accuracy=lambda: metrics.accuracy,
    error_rate=lambda: metrics.error_rate,
    top_k_accuracy=lambda: partial(metrics.top_k_accuracy, k=2),
    PearsonCorrCoef=partial(metrics.PearsonCorrCoef, -1),
    SpearmanCorrCoef=partial(metrics.SpearmanCorrCoef, -1))


def random_tagger(n_classes, metric):
    words, _ = tagged(60)
    rng = random.Random(0)
    data = words, [[rng.randrange(n_classes) for _ in sentence] for sentence in words]
    dls = fd.tagging_dls(data, TOK, valid=0.5, bs=7)
    learn = quiet(Learner(dls, Table(TOK.vocab_size, n_classes), metrics=metric))
    x, mask, y = everything(dls.valid_ds)
    return learn, learn.model(x, mask)[y != IGNORE].detach(), y[y != IGNORE]


@pytest.mark.parametrize('name', METRICS)
def test_each_of_fastais_metrics_is_what_it_would_be_on_the_words_alone(name):
    learn, pred, y = random_tagger(2 if name in FOR_TWO_CLASSES else 3, METRICS[name]())
    alone = mk_metric(METRICS[name]())
    alone.reset()
    alone.accumulate(SimpleNamespace(pred=pred, y=y, yb=(y,), to_detach=to_detach))
    assert learn.validate()[1] == pytest.approx(float(alone.value), abs=1e-5)


FOR_SEVERAL = ('APScoreMulti BrierScoreMulti F1ScoreMulti HammingLossMulti JaccardMulti '
               'PrecisionMulti RecallMulti RocAucMulti').split()
FOR_SCORES = 'ExplainedVariance R2Score PearsonCorrCoef SpearmanCorrCoef'.split()


@pytest.mark.parametrize('regression', [False, True])
@pytest.mark.filterwarnings('ignore:The y_prob values')
def test_metrics_for_several_labels_and_for_scores_are_those_of_one_large_batch(regression):
    def made():
        if not regression:
            at_best = metrics.optim_metric(metrics.accuracy_multi, 'thresh', (0.1, 0.9))
            return [metrics.accuracy_multi, metrics.FBetaMulti(2), metrics.AccumMetric(at_best),
                    *(getattr(metrics, name)() for name in FOR_SEVERAL)]
        return [metrics.mse, metrics.mae, metrics.msle, metrics.rmse, metrics.exp_rmspe,
                *(getattr(metrics, name)() for name in FOR_SCORES)]

    dls = fd.classification_dls(table(), label='cat' if regression else ('cat', 'dog'),
                                regression=regression, valid=0.5, bs=7)
    learn = quiet(Learner(dls, Counts(dls), metrics=made()))
    found = learn.validate()[1:]
    x, mask, y = everything(dls.valid_ds)
    batch = SimpleNamespace(pred=learn.model(x, mask).detach(), y=y, yb=(y,), to_detach=to_detach)
    for value, alone in zip(found, map(mk_metric, made()), strict=True):
        alone.reset()
        alone.accumulate(batch)
        assert value == pytest.approx(float(alone.value), abs=1e-5), alone.name


def test_matthews_multi_takes_the_one_column_that_scikit_learn_allows():
    dls = fd.classification_dls(table(), label=('cat',), valid=0.5, bs=7)
    learn = quiet(Learner(dls, Counts(dls), metrics=metrics.MatthewsCorrCoefMulti()))
    _, y, decoded = learn.get_preds(with_decoded=True)
    assert 0 != learn.validate()[1] == pytest.approx(matthews_corrcoef(y, decoded))


def test_several_labels_are_decoded_at_the_threshold_of_the_loss():
    dls = fd.classification_dls(table(), label=('cat', 'dog'))
    learn = quiet(Learner(dls, Counts(dls)))
    for thresh, expected in (0.01, ['cat', 'dog']), (0.99, []):
        learn.loss_func.thresh = thresh
        assert learn.predict('a cat')[0] == expected
        assert pickle.loads(pickle.dumps(learn.loss_func)).thresh == thresh


def test_a_head_that_has_the_classes_in_another_order_is_refused():
    config = transformers.BertConfig(
        vocab_size=TOK.vocab_size, hidden_size=2, num_hidden_layers=1, num_attention_heads=1,
        intermediate_size=2, id2label={0: 'RED', 1: 'BLUE', 2: 'PLAIN'})
    model = transformers.BertForSequenceClassification(config)
    remedy = ['red', 'BLUE', 'plain']
    with pytest.raises(ValueError, match=re.escape(f'classes={remedy}')):
        fd.HFModel(model, fd.classification_dls(table(), TOK))
    fd.HFModel(model, fd.classification_dls(table(), TOK, classes=remedy))


def test_metrics_of_the_loss_and_of_the_foreground_go_by_words_too():
    learn, pred, y = random_tagger(3, [metrics.Perplexity(), AvgMetric(metrics.foreground_acc),
                                       metrics.LossMetric('label_smoothing')])
    expected = [torch.nn.functional.cross_entropy(pred, y).exp(), (pred.argmax(1) == y)[y > 0].float().mean(), 0]
    assert list(learn.validate()[1:]) == pytest.approx([float(value) for value in expected], abs=1e-5)


@pytest.mark.parametrize('prefixes', ['BI', 'BIES', 'IE'])
@pytest.mark.parametrize('seq_len', [None, 3])
@pytest.mark.parametrize('average', ['micro', 'macro'])
def test_entity_f1_is_that_of_seqeval(prefixes, seq_len, average):
    names = ['O', *(f'{prefix}-{kind}' for prefix in prefixes for kind in ('PER', 'work-of-art'))]
    rng = random.Random(0)
    words = [rng.choices(names, k=rng.randint(1, 9)) for _ in range(80)]  # each is its predicted tag
    tags = [[word if rng.random() < 0.8 else rng.choice(names) for word in own] for own in words]
    tok = fd.VocabTokenizer([*names, '<pad>'])
    with warnings.catch_warnings(action='ignore'):
        dls = fd.tagging_dls((words, tags), tok, classes=names, valid=(words, tags), seq_len=seq_len, bs=9)
    model = Table.from_pretrained(torch.eye(tok.vocab_size)[:, :len(names)])
    found = quiet(Learner(dls, model, metrics=fd.EntityF1(average))).validate()[1]
    assert 0.3 < found == pytest.approx(f1_score(tags, words, average=average))


@pytest.mark.parametrize('tags', [
    'B-PER M-PER E-PER O S-LOC S-LOC', 'B_PER M_PER E_PER O W_LOC W_LOC', 'b-PER i-PER i-PER o b-LOC b-LOC',
    'PER-B PER-I PER-I O LOC-B LOC-B', 'B-PER I-PER L-PER O U-LOC U-LOC'])
def test_every_scheme_of_tags_marks_the_same_entities(tags):
    assert entities_in(tags.split()) == {('PER', 0, 3), ('LOC', 4, 5), ('LOC', 5, 6)}


def test_a_tagger_that_finds_no_entity_scores_0():
    data = [list('abcdefghij')] * 2, [['O'] * 9 + ['B-PER']] * 2
    dls = fd.tagging_dls(data, TOK, classes=['O', 'B-PER'], valid=[0])
    model = Table.from_pretrained(torch.tensor([[1., 0.]] * TOK.vocab_size))
    learn = quiet(Learner(dls, model, metrics=[fd.EntityF1, metrics.accuracy]))
    assert np.round(learn.validate()[1:], 4).tolist() == [0, 0.9]
