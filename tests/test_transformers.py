"`as_dict`, judged by small transformers models: their loss must be ours"
import pytest
import torch
import transformers as tf
from helpers import TASKS, TOK, corpus, everything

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
    torch.testing.assert_close(model(**task.as_dict(batch)).loss, ours)


@pytest.mark.parametrize('name', MODELS)
def test_padding_does_not_change_the_loss(name):
    task = TASKS[name]().with_seed(0)
    model = MODELS[name]().eval()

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


@pytest.mark.parametrize('attention', ['mask', 'positions'])
@pytest.mark.parametrize('engine', ['eager', 'sdpa'])
@pytest.mark.parametrize('make', [gpt2, llama])
def test_changing_a_document_leaves_its_neighbours_logits_unmoved(make, engine, attention):
    model = make(attn_implementation=engine).eval()

    def second_logits(first, isolate=True):
        task = fd.PackedDataset(fd.Corpus.from_seqs([first, [8, 9]]), 6)
        keywords = task.as_dict(task.batch([0]), attention)
        if not isolate: keywords = dict(input_ids=keywords['input_ids'])
        return model(**keywords).logits[0, 3:5]

    assert torch.equal(second_logits([5, 6, 7]), second_logits([1, 2, 3]))
    assert not torch.equal(second_logits([5, 6, 7], False), second_logits([1, 2, 3], False))
    torch.testing.assert_close(second_logits([5, 6, 7]), model(torch.tensor([[8, 9]])).logits[0])


@pytest.mark.parametrize('config_class, model_class', [(tf.MistralConfig, tf.MistralForCausalLM),
                                                       (tf.Gemma2Config, tf.Gemma2ForCausalLM)])
def test_a_packed_document_keeps_its_sliding_window(config_class, model_class):
    config = config_class(**SMALL | dict(num_hidden_layers=2), num_key_value_heads=2, head_dim=8,
                          sliding_window=4, initializer_range=0.5)
    model = model_class(config).eval()
    task = fd.PackedDataset(corpus(9), 300)
    x, positions, doc_ids, _ = task.batch([0])
    logits = fd.HFModel(model, task)(x, positions, doc_ids)
    for doc_id in 1, 2:
        places = doc_ids == doc_id
        alone = model(input_ids=x[places][None]).logits[0]
        assert torch.allclose(logits[places], alone, atol=1e-3)


def test_the_mask_can_be_left_out_on_the_route_to_a_trainer():
    task = fd.lm_dls(['some text'] * 40, 32, pack=True, attention='positions').train_ds
    keywords = set(task.collate([task[0]]))
    assert keywords == {'input_ids', 'position_ids', 'labels', 'shift_labels', 'use_cache'}
