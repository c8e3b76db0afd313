"`as_dict` and `HFModel`, judged by small transformers models"
import pandas as pd
import peft
import pytest
import torch
import transformers as tf
from fastai.text.all import Learner, load_learner
from helpers import TASKS, TOK, corpus, everything, sentences
from test_framing import MAKERS

import fastdata as fd

SMALL = dict(hidden_size=16, num_hidden_layers=1, num_attention_heads=2, intermediate_size=16,
             vocab_size=TOK.vocab_size)


def gpt2(**options):
    return tf.GPT2LMHeadModel(tf.GPT2Config(n_embd=16, n_layer=2, n_head=2, bos_token_id=2,
                                            eos_token_id=1, vocab_size=TOK.vocab_size, **options))


def t5():
    return tf.T5ForConditionalGeneration(tf.T5Config(d_model=16, d_kv=8, d_ff=16, num_layers=1,
                                                     num_heads=2, vocab_size=TOK.vocab_size))


def llama(**options): return tf.LlamaForCausalLM(tf.LlamaConfig(**SMALL, **options))
def mlm(): return tf.BertForMaskedLM(tf.BertConfig(**SMALL))
def bert(): return tf.BertForPreTraining(tf.BertConfig(**SMALL))
def tagger(): return tf.BertForTokenClassification(tf.BertConfig(num_labels=2, **SMALL))
def classifier(): return tf.BertForSequenceClassification(tf.BertConfig(num_labels=3, **SMALL))


MODELS = {'twin': gpt2, 'lm': gpt2, 'documents': llama, 'packed': llama, 'mixed packed': gpt2,
          'masked': mlm, 'masked texts': mlm, 'bert': bert, 't5': t5, 'megatron t5': t5,
          'pairs': t5, 'tagging': tagger, 'labeled': classifier}


@pytest.mark.parametrize('name', MODELS)
def test_the_models_own_loss_is_ours(name):
    task = TASKS[name]().with_seed(0)
    model = MODELS[name]().eval()
    batch = everything(task)
    ours = task.loss_func(fd.HFModel(model, task)(*batch[:task.n_inp]), *batch[task.n_inp:])
    torch.testing.assert_close(model(**task.for_model(model).as_dict(batch)).loss, ours)


@pytest.mark.parametrize('name', MODELS)
def test_padding_does_not_change_the_loss(name):
    model = MODELS[name]().eval()
    task = TASKS[name]().with_seed(0).for_model(model)

    def loss(width): return model(**task.as_dict(task.batch([3], width))).loss

    torch.testing.assert_close(loss(None), loss(task.width))


def test_joint_batches_drive_an_encoder_and_a_decoder():
    task = fd.JointLMDataset(corpus(), 24)
    batch = everything(task)
    views = task.as_dict(batch)
    encoded = mlm().eval()(**views['encoder'])
    decoded = gpt2().eval()(**views['decoder'])
    ours = task.loss_func((encoded.logits, decoded.logits), *batch[task.n_inp:])
    torch.testing.assert_close(encoded.loss + decoded.loss, ours)


def classified():
    "Loaders of three classes"
    texts = sentences(48)
    frame = pd.DataFrame(dict(text=texts, label=['abc'[len(text) % 3] for text in texts]))
    return fd.classification_dls(frame, tok=TOK, bs=8, device='cpu')


def quiet(dls, model, **options):
    learn = Learner(dls, fd.HFModel(model, dls), **options)
    learn.remove_cb(learn.progress)
    learn.logger = lambda line: None
    return learn


def moved_by(model, train):
    "The names of the parameters that `train` changes"
    before = {name: value.detach().clone() for name, value in model.named_parameters()}
    train()
    return {name for name, value in model.named_parameters() if not torch.equal(value, before[name])}


def test_freeze_trains_the_head_and_fine_tune_everything(tmp_path):
    model = classifier()
    learn = quiet(classified(), model, train_bn=False)
    learn.freeze()
    assert moved_by(model, lambda: learn.fit(1)) == {
        'bert.pooler.dense.weight', 'bert.pooler.dense.bias', 'classifier.weight', 'classifier.bias'}
    learn.export(tmp_path / 'frozen.pkl')
    assert moved_by(model, lambda: learn.fine_tune(1)) == dict(model.named_parameters()).keys()
    loaded = load_learner(tmp_path / 'frozen.pkl')
    loaded.unfreeze()
    assert all(parameter.requires_grad for parameter in loaded.model.parameters())


def test_a_splitter_of_the_users_own_is_kept():
    learn = quiet(classified(), classifier(), splitter=lambda model: [list(model.parameters())])
    learn.create_opt()
    assert len(learn.opt.param_lists) == 1


def test_fine_tune_leaves_what_peft_froze_alone():
    model = peft.get_peft_model(classifier(), peft.LoraConfig(task_type='SEQ_CLS'))
    adapters = {name for name, value in model.named_parameters() if value.requires_grad}
    learn = quiet(classified(), model, train_bn=False)
    assert moved_by(model, lambda: learn.fine_tune(1)) == adapters


@pytest.mark.parametrize('make, n_groups', [(gpt2, 4), (llama, 3), (t5, 4), (bert, 3), (tagger, 3)])
def test_groups_hold_each_parameter_once_from_the_embeddings_on(make, n_groups):
    model = make()
    groups = fd.HFModel(model, TASKS['lm']()).parameter_groups()
    assert len(groups) == n_groups
    assert sorted(id(o) for group in groups for o in group) == sorted(map(id, model.parameters()))
    assert any(o is model.get_input_embeddings().weight for o in groups[0])


@pytest.mark.parametrize('size', [2, 5])
def test_a_head_of_the_wrong_size_is_refused_with_both_numbers(size):
    model = tf.BertForSequenceClassification(tf.BertConfig(num_labels=size, **SMALL))
    with pytest.raises(ValueError, match=f'has {size} outputs, and the data needs 3'):
        fd.HFModel(model, classified())
    model.classifier = torch.nn.Linear(16, 3)
    fd.HFModel(model, classified())


def pretraining(name):
    texts = [f'The cat sat on mat {i}.\nIt was red.' for i in range(40)]
    return fd.bert_dls(texts, 24, 8, TOK if name == 'bytes' else MAKERS[name](None), device='cpu')


@pytest.mark.parametrize('name', ['roberta', 'bytes'])
def test_roberta_trains_on_bert_batches_and_says_once_that_it_has_no_pair_head(name):
    dls = pretraining(name)
    config = tf.RobertaConfig(**SMALL | dict(vocab_size=dls.vocab_size), type_vocab_size=1)
    learn = quiet(dls, tf.RobertaForMaskedLM(config), metrics=fd.MaskedAccuracy)
    with pytest.warns(UserWarning, match='pair label') as caught:
        before, _ = learn.validate()
        learn.fit(3, 1e-2)
        learn.show_results(max_n=1)
    assert sum('pair label' in str(o.message) for o in caught) == 1
    assert learn.validate()[0] < before - 0.5


def test_albert_trains_both_its_heads():
    dls = pretraining('albert')
    config = tf.AlbertConfig(**SMALL | dict(vocab_size=dls.vocab_size), embedding_size=8)
    model = tf.AlbertForPreTraining(config)
    moved = moved_by(model, lambda: quiet(dls, model).fit(1, wd=0))
    assert {'sop_classifier.classifier.weight', 'predictions.dense.weight'} <= moved
